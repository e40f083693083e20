"""The result of multi-class NMS."""

import contextlib
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._core.frameworks import untraced
from cuvision._core.interchange import view_array

# Those of `Detections`, as a backend fills them.
Fields: TypeAlias = tuple[Array, Array, Array, Array, Array]


@dataclass(frozen=True, eq=False)
class Detections:
    """Each image's detections, best first, padded to one length D.

    Attributes
    ----------
    boxes : [B, D, K] array
        In the format that they came in. Padded with 0.
    scores : [B, D] array
        Padded with 0.
    labels : [B, D] int64 array
        The classes. Padded with -1.
    indices : [B, D] int64 array
        Where each box is among the image's N, to fetch its mask or keypoints. Padded with -1.
    counts : [B] int64 array
        How many entries of each image are not padding.

    Examples
    --------
    >>> import cuvision
    >>> boxes, scores = [[[0, 0, 4, 4], [9, 9, 12, 12]]], [[[0.1, 0.2], [0.1, 0.9]]]
    >>> found = cuvision.multiclass_nms(boxes, scores, 0.5, score_threshold=0.5, max_detections=3)
    >>> found.labels
    array([[ 1, -1, -1]])
    >>> found.unpad()[0].boxes
    array([[ 9,  9, 12, 12]])
    """

    boxes: Array
    scores: Array
    labels: Array
    indices: Array
    counts: Array

    @untraced
    def unpad(self) -> list["Detections"]:
        """A record for each image, of views with no batch axis and no padding.

        On a GPU this syncs with the host once, to read `counts`.
        """
        if len(self.labels.shape) != 2:
            is_one = len(self.labels.shape) == 1
            problem = "is one image's record, which has no padding" if is_one else "has more axes"
            raise ValueError(f"Detections.unpad: labels must be [B, D], but this {problem}")
        padded = (self.boxes, self.scores, self.labels, self.indices)
        counts = view_array("Detections.unpad", "counts", self.counts)
        # CuPy copies on the current device's stream.
        with contextlib.nullcontext() if type(counts) is np.ndarray else counts.device:
            lengths = counts.tolist()
        records = []
        for image, count in enumerate(lengths):
            boxes, scores, labels, indices = (field[image, :count] for field in padded)
            records.append(Detections(boxes, scores, labels, indices, self.counts[image, ...]))
        return records


def field_shapes(batch: int, limit: int, width: int) -> list[tuple[int, ...]]:
    """Those of the fields of `Detections`, in order."""
    return [(batch, limit, width), (batch, limit), (batch, limit), (batch, limit), (batch,)]
