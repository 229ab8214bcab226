"""From layers to an ordered list of stages: bands of rows, what stays in CMX, and which stages run together."""
