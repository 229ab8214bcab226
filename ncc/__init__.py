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
    from ncc.api import check, compile, estimate, export
    from ncc.blob import Blob

__all__ = [
    "Blob",
    "BlobError",
    "DeviceError",
    "DoesNotFitError",
    "InputError",
    "InternalError",
    "ModelError",
    "NccError",
    "UnsupportedError",
    "UsageError",
    "__version__",
    "check",
    "compile",
    "estimate",
    "export",
]

_HOMES = {"Blob": "ncc.blob", "check": "ncc.api", "compile": "ncc.api", "estimate": "ncc.api", "export": "ncc.api"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'ncc' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
