"""Output ports that tell the host about the others, and are not results of the model."""

from collections.abc import Sequence

from ncc.backends.myriad.format.tensors import BlobPort, DataType

SHAPE_SUFFIX = "@shape"  # `NAME@shape` holds the real shape of `NAME`, outermost first

# Three FP16 numbers. If suppression had more candidates than it could take: how many it took, and the best score
# that it left out. If its rounds did not settle: how many there were. Each count is 0 otherwise.
NMS_REPORT = "@nms"


def shape_ports(outputs: Sequence[BlobPort]) -> dict[str, BlobPort]:
    """Return the port that holds the real shape of each output whose size varies."""
    by_name = {port.name: port for port in outputs}
    pairs = ((port, by_name.get(port.name + SHAPE_SUFFIX)) for port in outputs)
    return {
        port.name: shape
        for port, shape in pairs
        if shape and (shape.dtype, shape.dims) == (DataType.S32, (len(port.dims),))
    }
