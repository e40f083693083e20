"""Launches ``roi_backward.cu``."""

import math
from typing import NamedTuple

from cuvision._core.devices import converted, new_array, zeroed_result
from cuvision._core.dtypes import INT32, Array, DType, compute_dtype_for
from cuvision._core.images import as_nchw, shape_of
from cuvision._gpu.images import ENOUGH_BLOCKS, STRIDED_PACK, Images, describe_images, image_options
from cuvision._gpu.loader import MAX_BLOCKS_X, ceil_div, load_kernel
from cuvision._gpu.sources import constant
from cuvision._ops.regions.gpu.roi_table import as_one_array, describe_boxes
from cuvision._ops.regions.params import BIN_MAX, Bins, Level, Regions

_THREADS = constant("regions/roi_backward", "THREADS")
# For `by_windows`. Smaller windows give more threads, but each thread goes through all the regions.
_ENOUGH_THREADS = 2**17
_MIN_WINDOW_SIDE = 8


class LevelRange(NamedTuple):
    scale: float
    least_area: float
    area_limit: float


class WorkSplit(NamedTuple):
    regions: int
    lane_bits: int
    groups: int
    window_side: int
    windows_down: int
    windows_across: int


class BackwardParams(NamedTuple):
    grads: Images
    input: Images
    target: Images
    bins: Bins
    level: LevelRange
    split: WorkSplit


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
    (count, channels, _, _), compute_dtype = grads.shape, compute_dtype_for(dtype)
    batch, _, height, width = level.images.shape
    # Giving adjacent channels to adjacent lanes coalesces the adds into a channels-last gradient.
    # In `by_windows` it also avoids warp divergence, since the lanes visit the same regions.
    lanes = min(ceil_div(channels, STRIDED_PACK), 32 if channels_last or deterministic else 1)
    lane_bits = lanes.bit_length() - 1
    groups = ceil_div(channels, STRIDED_PACK << lane_bits)
    threads_per_window = batch * groups << lane_bits
    side = max(math.isqrt(height * width * threads_per_window // _ENOUGH_THREADS), _MIN_WINDOW_SIDE)
    side = min(side, max(height, width))
    windows = ceil_div(height, side), ceil_div(width, side)
    split = WorkSplit(count, lane_bits, groups, side, *windows)

    gradient = zeroed_result(grads, shape_of(level.images, channels_last), compute_dtype)
    corners = as_one_array(regions, compute_dtype)
    boxes = describe_boxes(corners)
    # Only `roi_pool` reads the input, and in the dtype of `grads`. Other ops pass a dummy.
    source = converted(level.images, grads.dtype) if bins.method == BIN_MAX else grads
    options = image_options(grads, False, source, corners, gradient) | {"METHOD": bins.method}
    layouts = map(describe_images, (grads, source, as_nchw(gradient, channels_last)))
    params = BackwardParams._make((*layouts, bins, LevelRange(*level[1:]), split))
    items, maxima = bins.rows * bins.columns * groups << lane_bits, None
    if deterministic and bins.method == BIN_MAX:
        maxima = new_array(grads, (count, items, 2 * STRIDED_PACK), INT32)
    if maxima is not None or not deterministic:
        launch = load_kernel("regions/roi_backward", "by_regions", **options)
        blocks_per_region = min(ceil_div(items, _THREADS), ceil_div(ENOUGH_BLOCKS, count))
        for first in range(0, count, MAX_BLOCKS_X):
            launch(
                (min(count - first, MAX_BLOCKS_X), blocks_per_region), (_THREADS,),
                grads, source, corners, boxes, params, first, maxima, gradient,
            )  # fmt: skip
    if deterministic:
        launch = load_kernel("regions/roi_backward", "by_windows", **options)
        blocks = ceil_div(threads_per_window * math.prod(windows), _THREADS)
        launch((blocks,), (_THREADS,), grads, corners, boxes, params, maxima, gradient)
    return converted(gradient, dtype)
