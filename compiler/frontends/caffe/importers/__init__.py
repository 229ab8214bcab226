"""One module for each family of layers. Importing a module registers its importers."""

from ncc.compiler.frontends.caffe.importers import (  # noqa: F401
    detection,
    elementwise,
    linear,
    movement,
    normalization,
    reduction,
    windows,
)
