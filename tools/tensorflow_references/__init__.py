"""The graphs that tools/make_tensorflow_references.py runs in TensorFlow."""
