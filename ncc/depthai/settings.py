"""The calls that set up DepthAI 2's detection nodes, which read no archive."""

from __future__ import annotations

from itertools import accumulate

import numpy as np

from ncc.blob import Blob
from ncc.runtime.results.head import Kind
from ncc.runtime.results.port_heads import described_head
from ncc.runtime.results.yolo import Form, form_of


def node_settings(blob: Blob) -> list[str]:
    """Return the node's name and then its calls, or nothing if DepthAI 2 has no node for the head."""
    head = described_head(blob.description, blob.outputs)
    if head is None:
        return []
    threshold = f"setConfidenceThreshold({head.min_score:g})"
    if head.kind is Kind.SSD:
        return ["MobileNetDetectionNetwork", threshold]
    if head.kind is not Kind.YOLO or form_of(head.subtype) is Form.CORNERS or head.all_outputs != head.outputs:
        return []
    calls = [f"setNumClasses({len(head.labels)})", "setCoordinateSize(4)", f"setIouThreshold({head.max_overlap:g})"]
    if head.anchors:
        widths = {port.name: port.shape[-1] for port in blob.outputs}
        ends = accumulate(map(len, head.anchors))
        masks = (
            f'"side{widths[name]}": {list(range(end - len(level), end))}'
            for name, level, end in zip(head.outputs, head.anchors, ends)
        )
        sizes = ", ".join(f"{size:g}" for size in np.ravel(head.anchors))
        calls += [f"setAnchors([{sizes}])", f"setAnchorMasks({{{', '.join(masks)}}})"]
    return ["YoloDetectionNetwork", *calls, threshold]
