"""Fits the latency model to timings that others have published."""
