"""One module for each family of ops. Importing a module registers its importers."""

from ncc.compiler.frontends.openvino.importers import (  # noqa: F401
    conversion,
    detection,
    elementwise,
    indexing,
    movement,
    normalization,
    recurrent,
    reduction,
    resizing,
    spectra,
    windows,
)
