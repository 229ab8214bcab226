"""The cases of tools/make_openvino_references.py."""
