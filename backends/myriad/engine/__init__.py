"""Convolution and pooling on the Neural Compute Engine."""
