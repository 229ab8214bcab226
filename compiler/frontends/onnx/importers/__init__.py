"""One module for each family of ops. Importing a module registers its importers."""

from ncc.compiler.frontends.onnx.importers import (  # noqa: F401
    attention,
    constants,
    control_flow,
    detection,
    elementwise,
    fused_ops,
    gather,
    linear,
    movement,
    normalization,
    quantization,
    quantized_ops,
    recurrent,
    reduction,
    resizing,
    sampling,
    scatter,
    sequences,
    windows,
)
