"""The cases of tools/make_caffe_references.py."""
