"""One module for each family of ops. Importing a module registers its importers."""

from ncc.compiler.frontends.onnx.importers import (  # noqa: F401
    constants,
    elementwise,
    gather,
    linear,
    movement,
    normalization,
    reduction,
    resizing,
    scatter,
    windows,
)
