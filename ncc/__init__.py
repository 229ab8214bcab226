"""A compiler and runtime for Intel Movidius Myriad chips.

    blob = ncc.compile("model.pb", outputs=["logits"], input_type="u8", scale=255)
    blob.save("model.blob")

`ncc.runtime` runs blobs. The names here load on first use, so that importing it does not load the compiler.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ncc._version import VERSION as __version__
from ncc.compiler.errors import (
    BlobError,
    DeviceError,
    DoesNotFitError,
    InputError,
    InternalError,
    ModelError,
    NccError,
    UnsupportedError,
    UsageError,
)

if TYPE_CHECKING:
    from ncc.api import check, compile, estimate, export, inspect
    from ncc.backends.myriad.ddr import Ddr
    from ncc.backends.myriad.format.description import Description, InputDescription
    from ncc.blob import Blob
    from ncc.reports.check import Check, OutputError
    from ncc.reports.estimate import Estimate, Resources
    from ncc.reports.inspection import BlobInspection, ModelInspection
    from ncc.reports.layers import Layer, ScratchPeak
    from ncc.reports.precision import LayerTrouble
    from ncc.reports.suggestions import Suggestion

__all__ = [
    "Blob",
    "BlobError",
    "BlobInspection",
    "Check",
    "Ddr",
    "Description",
    "DeviceError",
    "DoesNotFitError",
    "Estimate",
    "InputDescription",
    "InputError",
    "InternalError",
    "Layer",
    "LayerTrouble",
    "ModelError",
    "ModelInspection",
    "NccError",
    "OutputError",
    "Resources",
    "ScratchPeak",
    "Suggestion",
    "UnsupportedError",
    "UsageError",
    "__version__",
    "check",
    "compile",
    "estimate",
    "export",
    "inspect",
]

_EXPORTS = {
    "ncc.api": ("check", "compile", "estimate", "export", "inspect"),
    "ncc.backends.myriad.ddr": ("Ddr",),
    "ncc.backends.myriad.format.description": ("Description", "InputDescription"),
    "ncc.blob": ("Blob",),
    "ncc.reports.check": ("Check", "OutputError"),
    "ncc.reports.estimate": ("Estimate", "Resources"),
    "ncc.reports.inspection": ("BlobInspection", "ModelInspection"),
    "ncc.reports.layers": ("Layer", "ScratchPeak"),
    "ncc.reports.precision": ("LayerTrouble",),
    "ncc.reports.suggestions": ("Suggestion",),
}
_HOMES = {name: module for module, names in _EXPORTS.items() for name in names}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'ncc' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
