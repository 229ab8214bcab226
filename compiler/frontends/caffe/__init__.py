"""The frontend for Caffe and its common forks."""

from ncc.compiler.frontends.caffe.network import import_model, side_files, summarize, supported_ops

__all__ = ["import_model", "side_files", "summarize", "supported_ops"]
