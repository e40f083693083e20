"""What region ops share: boxes in their three forms, and the bins that they are cut into."""

import math
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cuvision._core.arrays import AXIS_LIMIT, take_named_arrays
from cuvision._core.checks import check_flag, check_integer, check_number, check_size
from cuvision._core.dtypes import Array
from cuvision._core.images import check_images, layout_name

# What a bin gives: the mean of bilinear samples, upright or rotated, or the maximum or mean of
# whole pixels.
BIN_ALIGN, BIN_ROTATED, BIN_MAX, BIN_MEAN = range(4)

PADDING_IMAGE = -1
MAX_LEVELS = 8  # a GPU kernel takes the levels' layouts by value
MAX_SAMPLING_RATIO = 1024
MAX_BATCH = 2**24  # image indices are stored with the corners, which may be float32
_MAX_BINS = 2**36
_LARGEST_FLOAT32 = float(np.finfo(np.float32).max)

# [K, 5] with the image index first, [B, L, 4], or a list of one [L, 4] array per image. Rotated
# boxes have one more column, the angle.
Regions: TypeAlias = Array | list[Array]


class Bins(NamedTuple):
    """How a region is cut into bins, and how each bin combines its pixels."""

    rows: int
    columns: int
    samples: int  # along each axis of a bin; 0 for one per pixel
    aligned: bool
    method: int
    # Input channels per output channel: the number of bins if position-sensitive, else 1.
    group: int


class Level(NamedTuple):
    """One feature map of a pyramid. It serves the regions whose area is in a given range.

    The range is [least_area, area_limit). An area that is negative or NaN counts as 0.
    """

    images: Array
    scale: float
    least_area: float = -math.inf
    area_limit: float = math.nan  # NaN for no limit, since no area compares >= NaN


def check_bins(
    op: str,
    method: int,
    output_size: Any,
    sampling_ratio: Any = 0,
    aligned: Any = False,
    is_position_sensitive: bool = False,
) -> Bins:
    rows, columns = check_size(op, "output_size", output_size)
    if rows * columns > _MAX_BINS:
        raise ValueError(f"{op}: output_size must have at most 2**36 bins, got {rows} × {columns}")
    samples = check_integer(op, "sampling_ratio", sampling_ratio, -math.inf, MAX_SAMPLING_RATIO)
    group = rows * columns if is_position_sensitive else 1
    return Bins(rows, columns, max(samples, 0), check_flag(op, "aligned", aligned), method, group)


def check_scale(op: str, name: str, value: Any) -> float:
    scale = check_number(op, name, value)
    if not 0 < scale <= _LARGEST_FLOAT32:
        raise ValueError(f"{op}: {name} must be positive and finite in float32, got {scale}")
    return scale


def single_level(op: str, input: Any, spatial_scale: Any) -> dict[str, Level]:
    return {"input": Level(input, check_scale(op, "spatial_scale", spatial_scale))}


def take_regions(
    op: str,
    inputs: dict[str, Level],
    boxes: Any,
    bins: Bins,
    layout: str | None,
    takes_integers: bool,
    **others: Any,
) -> tuple[list[Level], Regions, list[Array]]:
    """Check the arrays. Return the levels with [N, C, H, W] images, the regions, and `others`."""
    width = 5 if bins.method == BIN_ROTATED else 4
    per_image = is_list_per_image(boxes, width)
    named = {}
    for name, level in inputs.items():
        named[name] = level.images
    if per_image:
        named |= {f"boxes[{image}]": entry for image, entry in enumerate(boxes)}
    else:
        named["boxes"] = boxes
    arrays = take_named_arrays(op, named | others if others else named)
    levels: list[Level] = []
    for name, level in inputs.items():
        images, _ = check_images(op, arrays[len(levels)], layout, name, takes_integers)
        if levels:
            _check_alike(op, name, images, levels[0].images)
        levels.append(level if images is level.images else level._replace(images=images))

    batch, channels = images.shape[:2]
    if batch > MAX_BATCH:
        raise ValueError(
            f"{op}: {name} must have at most 2**24 images, got {batch}; split the batch"
        )
    if channels % bins.group:
        raise ValueError(
            f"{op}: input's channels must be a multiple of the {bins.rows} × {bins.columns} = "
            f"{bins.group} bins of output_size, got {channels} in layout {layout_name(layout)!r}"
        )
    regions = check_regions(op, arrays[len(inputs) : len(named)], per_image, batch, width)
    return levels, regions, arrays[len(named) :]


def check_regions(op: str, boxes: list[Array], per_image: bool, batch: int, width: int) -> Regions:
    """`boxes` has an array for each image if `per_image`, or else one [K, 5] or [B, L, 4] array."""
    regions = (
        _check_list(op, boxes, batch, width)
        if per_image
        else _check_array(op, boxes[0], batch, width)
    )
    if (per_image or boxes[0].ndim == 3) and count_regions(regions) >= AXIS_LIMIT:
        raise ValueError(f"{op}: boxes must number fewer than 2**31, got {count_regions(regions)}")
    return regions


def _check_alike(op: str, name: str, images: Array, first: Array) -> None:
    if images.dtype != first.dtype:
        raise TypeError(
            f"{op}: {name} must have the first's dtype, {first.dtype}, got {images.dtype}"
        )
    if images.shape[:2] != first.shape[:2]:
        raise ValueError(
            f"{op}: {name} must have the first's batch size and channels, {first.shape[:2]}, "
            f"got {images.shape[:2]}"
        )


def count_regions(regions: Regions) -> int:
    if isinstance(regions, list):
        return sum(map(len, regions))
    return math.prod(regions.shape[:-1])


def is_list_per_image(boxes: Any, width: int) -> bool:
    """Whether `boxes` is a list with an entry per image, rather than the rows of a [K, 5] array."""
    if not isinstance(boxes, (list, tuple)) or not boxes:
        return False
    first = boxes[0]
    if isinstance(first, list | tuple):
        return not first or isinstance(first[0], list | tuple) or getattr(first[0], "ndim", 0) > 0
    return not np.isscalar(first) and getattr(first, "shape", None) != (width + 1,)


def _check_list(op: str, boxes: list[Array], batch: int, width: int) -> Regions:
    boxes = [entry.reshape(0, width) if entry.shape == (0,) else entry for entry in boxes]
    for image, entry in enumerate(boxes):
        if entry.ndim != 2 or entry.shape[1] != width:
            raise ValueError(
                f"{op}: boxes[{image}] must be [L, {width}], got {entry.shape}; "
                "in a list, a box's place gives its image, so it has no index column"
            )
    if len(boxes) != batch:
        raise ValueError(
            f"{op}: boxes must have one [L, {width}] array for each of the {batch} images, "
            f"got {len(boxes)}; give an image without boxes an empty array"
        )
    return boxes[0][None] if batch == 1 else boxes


def _check_array(op: str, boxes: Array, batch: int, width: int) -> Regions:
    if boxes.shape == (0,):
        return boxes.reshape(0, width + 1)
    if boxes.ndim == 3:
        if boxes.shape[0] != batch or boxes.shape[2] != width:
            raise ValueError(
                f"{op}: boxes with a batch axis must be [{batch}, L, {width}] to match input, "
                f"got {boxes.shape}"
            )
        return boxes
    if boxes.ndim != 2 or boxes.shape[1] != width + 1:
        remedy = "; for one image pass [boxes]" if boxes.shape[1:] == (width,) else ""
        raise ValueError(
            f"{op}: boxes must be [K, {width + 1}] with the image index first, "
            f"got {boxes.shape}{remedy}"
        )
    # On a GPU this check would need a sync, so there a bad index gives NaN instead.
    if type(boxes) is np.ndarray:
        for index in set(boxes[:, 0].tolist()):
            if not PADDING_IMAGE <= index < batch or index % 1:
                raise ValueError(
                    f"{op}: the image index in boxes[:, 0] must be a whole number below the batch "
                    f"size of {batch}, or -1 for a padding region, got {index:g}"
                )
    return boxes
