"""Write docs/supported-ops.md from the importers of every frontend."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from pathlib import Path

from onnx import defs

from ncc.compiler.frontends import onnx as onnx_frontend
from ncc.compiler.frontends import tensorflow as tensorflow_frontend
from ncc.compiler.frontends.formats import FORMATS
from ncc.compiler.frontends.onnx.functions import standard_schema
from ncc.compiler.frontends.onnx.scope import OPSETS

PAGE = Path(__file__).resolve().parents[1] / "docs" / "supported-ops.md"
_TITLES = {"openvino": "OpenVINO IR", "caffe": "Caffe", "tflite": "TensorFlow Lite", "keras": "Keras"}


def _listed(op_types: Iterable[str]) -> str:
    return textwrap.fill(", ".join(f"`{name}`" for name in sorted(op_types)), 120)


def page() -> str:
    tensorflow, imported = tensorflow_frontend.supported_ops(), onnx_frontend.supported_ops()
    others = {schema.name for schema in defs.get_all_schemas() if not schema.domain} - set(imported)
    by_body = {name for name in others if standard_schema(name, OPSETS[-1])}
    frontends = {each.name: each.frontend for each in FORMATS}
    rest = "\n\n".join(f"## {title}\n\n{_listed(frontends[name].supported_ops())}" for name, title in _TITLES.items())
    return f"""# Supported ops

`python -m tools.generate_docs` writes this page from the importers.

Every op listed compiles for all targets. Operands that decide a shape, such as axes, pads and sizes, must be known at
compile time. [TensorFlow models](tensorflow.md), [ONNX models](onnx.md) and [Model formats](formats.md) give the
limits of single ops, and `ncc inspect MODEL` lists the ops in a file that cannot be compiled.

## TensorFlow

Frozen graphs, checkpoints and SavedModels.

{_listed(tensorflow)}

## ONNX

Opsets {OPSETS[0]} to {OPSETS[-1]}.

### With an importer

{_listed(imported)}

### Through the standard's function body

The installed `onnx` package supplies the bodies, so an op needs a release that defines it.

{_listed(by_body)}

### Not supported

{_listed(others - by_body)}

{rest}
"""


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
