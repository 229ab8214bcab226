"""Running blobs, on a stick or on the simulator."""
