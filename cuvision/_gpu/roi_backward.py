"""Launches ``roi_backward.cu``."""

import math
from typing import NamedTuple

from cuvision._core.devices import converted, new_array, zeroed_result
from cuvision._core.dtypes import INT32, Array, DType, compute_dtype
from cuvision._core.images import as_planes, shape_of
from cuvision._core.regions import MAX, Bins, Level, Regions
from cuvision._gpu.images import ENOUGH_BLOCKS, STRIDED_PACK, describe_images, image_options
from cuvision._gpu.loader import MOST_BLOCKS_X, blocks_for, load_kernel
from cuvision._gpu.regions import as_one_array, describe_boxes
from cuvision._gpu.sources import constant

_THREADS = constant("roi_backward", "THREADS")
# For the deterministic order. Smaller windows give more threads, but each goes through all regions.
_ENOUGH_THREADS = 2**17
_LEAST_WINDOW_SIDE = 8


class Job(NamedTuple):
    scale: float
    least_area: float
    area_limit: float
    regions: int
    lane_bits: int
    groups: int
    window_side: int
    windows_down: int
    windows_across: int


def roi_backward(
    grads: Array,
    level: Level,
    regions: Regions,
    bins: Bins,
    channels_last: bool,
    dtype: DType,
    deterministic: bool,
) -> Array:
    """The gradient of a level's images, from `grads`, which is [K, C, rows, columns]."""
    (count, channels, _, _), real = grads.shape, compute_dtype(dtype)
    batch, _, height, width = level.images.shape
    # Lanes along the channels coalesce the adds when those are last. In the deterministic order
    # they also give a warp one path through the regions.
    lanes = min(blocks_for(channels, STRIDED_PACK), 32 if channels_last or deterministic else 1)
    lane_bits = lanes.bit_length() - 1
    groups = blocks_for(channels, STRIDED_PACK << lane_bits)
    owners = batch * groups << lane_bits
    side = max(math.isqrt(height * width * owners // _ENOUGH_THREADS), _LEAST_WINDOW_SIDE)
    side = min(side, max(height, width))
    windows = blocks_for(height, side), blocks_for(width, side)
    job = Job._make((*level[1:], count, lane_bits, groups, side, *windows))

    gradient = zeroed_result(grads, shape_of(level.images, channels_last), real)
    corners = as_one_array(regions, real)
    boxes = describe_boxes(corners)
    # The kernels read one dtype, and but for maxima, no input.
    source = converted(level.images, grads.dtype) if bins.method == MAX else grads
    options = image_options(grads, False, source, corners, gradient) | {"METHOD": bins.method}
    reads = grads, describe_images(grads)
    writes = gradient, describe_images(as_planes(gradient, channels_last))
    items, maxima = bins.rows * bins.columns * groups << lane_bits, None
    if deterministic and bins.method == MAX:
        maxima = new_array(grads, (count, items, 2 * STRIDED_PACK), INT32)
    if maxima is not None or not deterministic:
        launch = load_kernel("roi_backward", "by_regions", **options)
        splits = min(blocks_for(items, _THREADS), blocks_for(ENOUGH_BLOCKS, count))
        for first in range(0, count, MOST_BLOCKS_X):
            launch(
                (min(count - first, MOST_BLOCKS_X), splits), (_THREADS,),
                *reads, source, describe_images(source), corners, boxes, bins, job, first,
                maxima, *writes,
            )  # fmt: skip
    if deterministic:
        launch = load_kernel("roi_backward", "by_windows", **options)
        blocks = blocks_for(owners * math.prod(windows), _THREADS)
        launch((blocks,), (_THREADS,), *reads, corners, boxes, bins, job, maxima, *writes)
    return converted(gradient, dtype)
