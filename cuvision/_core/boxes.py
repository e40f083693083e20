"""Box formats and overlap metrics. The numbers are repeated in ``raw_kernels/boxes.cuh``."""

from typing import NamedTuple

XYXY, XYWH, CXCYWH = range(3)
FORMATS = {"xyxy": XYXY, "xywh": XYWH, "cxcywh": CXCYWH}

IOU, IOS = range(2)
METRICS = {"iou": IOU, "ios": IOS}


class Suppression(NamedTuple):
    """When one box removes another, and how many may stay."""

    threshold: float
    format: int
    metric: int
    limit: int
