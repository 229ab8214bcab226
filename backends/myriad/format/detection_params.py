"""The parameters of the detection, indexing and sequence stages, in wire order. An `axis` here counts model axes."""

from ncc.backends.myriad.format.params import F32, I32, U32
from ncc.compiler.records import NamedTuple

CORNER_CODE, CENTRE_CODE = 1, 2  # what DetectionOutput's offsets move
REPACKING_STEP, REPACKED_STEP, ONLY_STEP = range(3)  # of ROIAlign, which the vendor runs in two stages on wide maps


class DetectionOutputParams(NamedTuple):
    classes: I32
    share_location: I32
    background: I32
    overlap: F32
    top_k: I32
    code: I32
    rows: I32
    threshold: F32
    variance_in_offsets: I32
    priors: I32
    clip_before: I32 = 0
    clip_after: I32 = 0
    best_class_only: I32 = 0
    width: I32 = 1
    height: I32 = 1
    normalized: I32 = 1
    pictures: I32 = 1
    objectness: F32 = 0.0
    refined: I32 = 0


class NmsParams(NamedTuple):
    centred: I32 = 0
    has_temporary: I32 = 0


class RegionYoloParams(NamedTuple):
    classes: I32
    coords: I32
    anchors: I32
    masked_anchors: I32  # which count in place of the anchors when there is no softmax
    softmax: I32


class RoiAlignParams(NamedTuple):
    width: U32
    height: U32
    samples: U32  # 0 is as many as a bin has pixels
    scale: F32 = 1.0
    mode: I32 = 0  # 0 the mean, 1 the largest
    step: I32 = ONLY_STEP


class GrnParams(NamedTuple):
    bias: F32


class GatherElementsParams(NamedTuple):
    axis: I32
    has_row_indices: I32 = 0


class GatherNdParams(NamedTuple):
    batch_dims: I32 = 0


class OneHotParams(NamedTuple):
    stored_dim: I32
    depth: U32
    on: F32 = 1.0
    off: F32 = 0.0


class CtcParams(NamedTuple):
    merge_repeats: U32
    blank: U32


class LstmParams(NamedTuple):
    forward: I32
    steps: I32
    batch: I32
    has_cell: I32
    outputs: I32


class ShortLstmParams(NamedTuple):
    """Format 5.0 never gives the last hidden state apart."""

    forward: I32
    steps: I32
    batch: I32
    has_cell: I32

    @property
    def outputs(self) -> int:
        return 2 if self.has_cell else 1


class OutShapeParams(NamedTuple):
    copies_zeros: I32
