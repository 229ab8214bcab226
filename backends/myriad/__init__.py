"""From a lowered graph to a Myriad blob."""
