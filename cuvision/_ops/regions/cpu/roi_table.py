"""The table of regions that kernels read, and the order in which they visit it."""

from typing import NamedTuple

import numpy as np

from cuvision._core.devices import converted
from cuvision._core.dtypes import INDEX, Array, DType
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, inline, kernel
from cuvision._cpu.simd.memory import load_scalar, store, zero_of
from cuvision._cpu.simd.vectors import cast, maximum, minimum
from cuvision._ops.regions.params import (
    BIN_ROTATED,
    PADDING_IMAGE,
    Bins,
    Level,
    Regions,
    count_regions,
)

_STRIP_ROWS = 32  # regions are sorted by image, then by strip of this many rows, then by column
_OTHER_LEVEL = 2**62  # the sort key of a region that belongs to another level


class LevelRegions(NamedTuple):
    """The regions that a kernel reads from one level, and how they are cut into bins."""

    table: Input  # from `region_table`
    order: DenseInput  # the rows of `table` to visit
    scale: float
    bins: Bins


def region_table(regions: Regions, compute_dtype: DType) -> Array:
    """Regions in any form as one array of the compute type, with the image index first."""
    if not isinstance(regions, list) and regions.ndim == 2:
        return converted(regions, compute_dtype)
    table = np.empty((count_regions(regions), regions[0].shape[-1] + 1), compute_dtype)
    if isinstance(regions, list):
        table[:, 0] = np.arange(len(regions)).repeat([len(boxes) for boxes in regions])
        np.concatenate([converted(boxes, compute_dtype) for boxes in regions], out=table[:, 1:])
    else:
        by_image = table.reshape(*regions.shape[:2], -1)
        by_image[..., 0] = np.arange(len(regions))[:, None]
        by_image[..., 1:] = converted(regions, compute_dtype)
    return table


def sort_regions(table: Array, level: Level, bins: Bins) -> tuple[Array, Array, float]:
    """Sort a level's regions by position.

    Return the sorted indices, the sort keys of all regions, and an estimate of how many pixels the
    level's regions read. Proposals cluster around objects, so in this order a region's pixels are
    often already in cache.
    """
    keys = np.empty(len(table), INDEX)
    _, _, height, width = level.images.shape
    count, reads = _fill_sort_keys(table, bins, *level[1:], height, width, keys)
    return keys.argsort()[:count], keys, reads


def image_starts(order: Array, keys: Array, batch: int) -> list[int]:
    """The index in `order` at which each image's regions start, followed by the end."""
    starts: list[int] = keys[order].searchsorted(np.arange(batch + 1) << 32).tolist()
    return starts


@inline
def is_finite(table: Array, region: int) -> bool:
    total = zero_of(table)
    for column in range(1, table.shape[1]):
        total += load_scalar(table, (region, column)) * zero_of(table)
    return bool(total == 0)


@inline
def bounding_box(table: Array, region: int, scale: float, method: int) -> tuple[float, ...]:
    """(left, top, right, bottom) in pixels: the region's box, or if rotated, a square around it."""
    x, y = load_scalar(table, (region, 1)) * scale, load_scalar(table, (region, 2)) * scale
    third, fourth = load_scalar(table, (region, 3)) * scale, load_scalar(table, (region, 4)) * scale
    if method == BIN_ROTATED:
        radius = np.hypot(third, fourth) / 2
        return x - radius, y - radius, x + radius, y + radius
    return minimum(x, third), minimum(y, fourth), maximum(x, third), maximum(y, fourth)


@kernel
def _fill_sort_keys(
    table: Input,
    bins: Bins,
    scale: float,
    least_area: float,
    area_limit: float,
    height: int,
    width: int,
    keys: DenseOutput,
) -> tuple[int, float]:
    """Fill `keys`. Return how many regions the level has, and about how many pixels they read."""
    count, reads = 0, 0.0
    for region in range(len(table)):
        area = load_scalar(table, (region, 3)) - load_scalar(table, (region, 1))
        area = maximum(
            area * (load_scalar(table, (region, 4)) - load_scalar(table, (region, 2))), 0
        )
        if area < cast(least_area, area) or area >= cast(area_limit, area):
            store(keys, (region,), _OTHER_LEVEL)
            continue
        left, top, right, bottom = bounding_box(table, region, scale, bins.method)
        rows = maximum(minimum(bottom, height) - maximum(top, 0), 0)
        columns = maximum(minimum(right, width) - maximum(left, 0), 0)
        if bins.samples:
            rows = minimum(rows, 2 * bins.samples * bins.rows)
            columns = minimum(columns, 2 * bins.samples * bins.columns)
        if load_scalar(table, (region, 0)) == PADDING_IMAGE or not is_finite(table, region):
            rows = columns = 0
        count, reads = count + 1, reads + (rows + bins.rows) * (columns + bins.columns)
        # A padding region sorts with the first image.
        image = int(maximum(load_scalar(table, (region, 0)), 0))
        strip = int(minimum(maximum((top + bottom) / (2 * _STRIP_ROWS), 0), 0xFFFF))
        column = int(minimum(maximum((left + right) / 2, 0), 0xFFFF))
        store(keys, (region,), image << 32 | strip << 16 | column)
    return count, reads
