"""The records that detection ops and `letterbox` give. Users' pickles store this module's name."""

import contextlib
from dataclasses import dataclass
from typing import ClassVar, TypeAlias

import numpy as np
from numpy.typing import NDArray

from cuvision._core.gather import gather
from cuvision._core.interop.export import untraced
from cuvision._core.interop.view import view_array
from cuvision._core.loading import load
from cuvision.typing import Array, ArrayLike

# The fields of `Detections`, as a backend fills them.
DetectionArrays: TypeAlias = tuple[Array, Array, Array, Array, Array]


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
        Each box's index among the N input boxes, which `gather` uses. Padded with -1.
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
        """Split into one record per image. Its fields are views with no batch axis or padding.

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

    def gather(self, array: ArrayLike) -> Array:
        """Each detection's row of `array`, such as its mask coefficients or its keypoints.

        Parameters
        ----------
        array : [B, N, ...] array
            With a row for each of the N input boxes. It is read in place. For one image's record
            from `unpad`, it is [N, ...].

        Returns
        -------
        [B, D, ...] array
            In the dtype of `array`, with zeros in the padding. On a GPU the call never syncs with
            the host. So an `array` with too few rows, which raises on the CPU, gives zeros there,
            and also in a traced call. Importing `cuvision.jax` or `cuvision.torch` lets that
            framework trace and differentiate it.
        """
        return gather(array, self.indices)

    @untraced
    def to_numpy(self) -> "Detections":
        """The record with NumPy arrays. From a GPU, that takes one sync with the host."""
        op = "Detections.to_numpy"
        arrays = {
            name: view_array(op, name, x.detach() if getattr(x, "requires_grad", False) else x)
            for name, x in vars(self).items()
        }
        on_gpu = {name: array for name, array in arrays.items() if type(array) is not np.ndarray}
        if on_gpu:
            copies = load("cuvision._gpu.downloads").download(list(on_gpu.values()))
            arrays.update(zip(on_gpu, copies, strict=True))
        return Detections(**arrays)


@dataclass(frozen=True, eq=False)
class MergedBoxes:
    """The groups that `merge_boxes` forms, best first.

    Attributes
    ----------
    boxes : [G, 4] array
        Each group's merged box.
    scores : [G] array
        The score of each group's best box.
    indices : [G] int64 array
        That box's index among the N input boxes, as `nms` gives it.
    groups : [N] int64 array
        The row of each input box's group.

    Examples
    --------
    >>> import cuvision
    >>> boxes, scores = [[0, 0, 8, 8], [0, 0, 8, 12]], [0.25, 0.75]
    >>> merged = cuvision.merge_boxes(boxes, scores, 0.5, method="weighted")
    >>> merged.boxes.tolist(), merged.indices, merged.groups
    ([[0.0, 0.0, 8.0, 11.0]], array([1]), array([0, 0]))
    """

    boxes: Array
    scores: Array
    indices: Array
    groups: Array


@dataclass(frozen=True, eq=False)
class Letterboxed:
    """A network's input, and what it takes to map the network's results back to the frames.

    Attributes
    ----------
    images : [B, C, height, width] array
        Or [B, height, width, C], if `out_layout` is channels last.
    matrices : [B, 2, 3] float64 NumPy array
        The map from each frame to its image, in the form that `warp` and `transform_boxes` take.
    sizes : [B, 2] int64 NumPy array
        Each frame's height and width.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> batch = cuvision.letterbox(np.zeros((720, 1280, 3), np.uint8), 640)
    >>> batch.images.shape, batch.sizes.tolist(), batch.matrices.tolist()
    ((1, 3, 640, 640), [[720, 1280]], [[[0.5, 0.0, -0.25], [0.0, 0.5, 139.75]]])
    """

    images: Array
    matrices: NDArray[np.float64]
    sizes: NDArray[np.int64]

    trailing_host_fields: ClassVar[int] = 2  # the last two fields are always NumPy arrays
