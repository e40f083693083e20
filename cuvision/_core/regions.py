"""What region ops share: boxes in their three forms, and the bins that they are cut into."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cuvision._core.arrays import AXIS_LIMIT, take_arrays
from cuvision._core.checks import check_flag, check_integer, check_number, check_size
from cuvision._core.dtypes import Array
from cuvision._core.images import check_images

PADDING_IMAGE = -1
MAX_SAMPLING_RATIO = 1024
MAX_BATCH = 2**24  # image indices travel beside the corners, where they may be float32
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)

# [K, 5] with the image index first, [B, L, 4], or a list of one [L, 4] array per image.
Regions: TypeAlias = Array | list[Array]


class Bins(NamedTuple):
    """How a region is cut into bins, and each bin into samples."""

    rows: int
    columns: int
    scale: float
    samples: int  # along each axis of a bin; 0 for one per pixel
    aligned: bool


def check_bins(
    op: str, output_size: Any, spatial_scale: Any, sampling_ratio: Any, aligned: Any
) -> Bins:
    rows, columns = check_size(op, "output_size", output_size)
    scale = check_number(op, "spatial_scale", spatial_scale)
    if not 0 < scale <= _LARGEST_FLOAT32:
        raise ValueError(f"{op}: spatial_scale must be positive and finite in float32, got {scale}")
    samples = check_integer(op, "sampling_ratio", sampling_ratio, -math.inf, MAX_SAMPLING_RATIO)
    return Bins(rows, columns, scale, max(samples, 0), check_flag(op, "aligned", aligned))


def take_regions(op: str, input: Any, boxes: Any, layout: str) -> tuple[Array, Regions, bool]:
    """The images as [N, C, H, W], their regions, and whether the caller has channels last."""
    per_image = _is_list_per_image(boxes)
    if per_image:
        named = {f"boxes[{image}]": entry for image, entry in enumerate(boxes)}
        input, *boxes = take_arrays(op, input=input, **named)
    else:
        input, boxes = take_arrays(op, input=input, boxes=boxes)
    images, channels_last = check_images(op, input, layout)
    if len(images) > MAX_BATCH:
        raise ValueError(
            f"{op}: input must have at most 2**24 images, got {len(images)}; split the batch"
        )
    check = _check_list if per_image else _check_array
    regions = check(op, boxes, len(images))
    if (per_image or boxes.ndim == 3) and count_regions(regions) >= AXIS_LIMIT:
        raise ValueError(f"{op}: boxes must number fewer than 2**31, got {count_regions(regions)}")
    return images, regions, channels_last


def count_regions(regions: Regions) -> int:
    if isinstance(regions, list):
        return sum(map(len, regions))
    return math.prod(regions.shape[:-1])


def _is_list_per_image(boxes: Any) -> bool:
    """Whether `boxes` lists images, and not the rows of a [K, 5] array."""
    if not isinstance(boxes, (list, tuple)) or not boxes:
        return False
    first = boxes[0]
    if isinstance(first, list | tuple):
        return not first or isinstance(first[0], list | tuple) or getattr(first[0], "ndim", 0) > 0
    return not np.isscalar(first) and getattr(first, "shape", None) != (5,)


def _check_list(op: str, boxes: list[Array], batch: int) -> Regions:
    boxes = [entry.reshape(0, 4) if entry.shape == (0,) else entry for entry in boxes]
    for image, entry in enumerate(boxes):
        if entry.ndim != 2 or entry.shape[1] != 4:
            raise ValueError(
                f"{op}: boxes[{image}] must be [L, 4], got {entry.shape}; "
                "in a list, a box's place gives its image, so it has no index column"
            )
    if len(boxes) != batch:
        raise ValueError(
            f"{op}: boxes must have one [L, 4] array for each of the {batch} images, "
            f"got {len(boxes)}; give an image without boxes an empty array"
        )
    return boxes[0][None] if batch == 1 else boxes


def _check_array(op: str, boxes: Array, batch: int) -> Regions:
    if boxes.shape == (0,):
        return boxes.reshape(0, 5)
    if boxes.ndim == 3:
        if boxes.shape[0] != batch or boxes.shape[2] != 4:
            raise ValueError(
                f"{op}: boxes with a batch axis must be [{batch}, L, 4] to match input, "
                f"got {boxes.shape}"
            )
        return boxes
    if boxes.ndim != 2 or boxes.shape[1] != 5:
        remedy = "; for one image pass [boxes]" if boxes.shape[1:] == (4,) else ""
        raise ValueError(
            f"{op}: boxes must be [K, 5] with the image index first, got {boxes.shape}{remedy}"
        )
    # On a GPU this would need a sync, so there the kernel answers a bad index with NaN.
    if type(boxes) is np.ndarray:
        for index in set(boxes[:, 0].tolist()):
            if not PADDING_IMAGE <= index < batch or index % 1:
                raise ValueError(
                    f"{op}: the image index in boxes[:, 0] must be a whole number below the batch "
                    f"size of {batch}, or -1 for a padding region, got {index:g}"
                )
    return boxes
