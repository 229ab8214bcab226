"""One module for each family of ops. Importing a module registers its importers."""

# The commonest first, since a model loads them only as far as its rarest op.
_FAMILIES = (
    *("windows", "elementwise", "movement", "constants", "normalization", "resizing", "reduction", "linear", "gather"),
    *("scatter", "detection", "quantization", "sampling", "recurrent", "attention", "sequences", "control_flow"),
    *("fused_ops", "quantized_ops", "dynamic_quantization", "experimental"),
)
MODULES = [f"{__name__}.{family}" for family in _FAMILIES]
