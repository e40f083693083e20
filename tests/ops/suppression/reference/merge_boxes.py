import numpy as np

from cuvision import MergedBoxes
from tests.ops.suppression.reference.nms import owners


def merge_boxes(boxes, scores, iou_threshold, method, **options):
    kept, owner = owners(boxes, scores, iou_threshold, **options)
    merged, groups = boxes[kept].astype(np.float64), np.empty(len(boxes), np.int64)
    for row, best in enumerate(kept):
        members, weights = boxes[owner == best].astype("f8"), scores[owner == best].astype("f8")
        groups[owner == best] = row
        if method == "union":
            merged[row] = *members[:, :2].min(0), *members[:, 2:].max(0)
        elif len(members) > 1 and weights.any():
            merged[row] = weights @ members / weights.sum()
    return MergedBoxes(merged, scores[kept], kept, groups)
