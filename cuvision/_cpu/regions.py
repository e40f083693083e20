"""The table of regions that kernels read, and the order in which they visit it."""

import numpy as np

from cuvision._core.devices import converted
from cuvision._core.dtypes import INDEX, Array, DType
from cuvision._core.regions import PADDING_IMAGE, ROTATED, Bins, Level, Regions, count_regions
from cuvision._cpu.jit import DenseOutput, Input, inline, kernel
from cuvision._cpu.memory import peek, store, zero_of
from cuvision._cpu.simd import cast, maximum, minimum

_BAND_ROWS = 32
_ELSEWHERE = 2**62  # the place of another level's region


def region_table(regions: Regions, real: DType) -> Array:
    """Regions in any form as one array of the compute type, with the image index first."""
    if not isinstance(regions, list) and regions.ndim == 2:
        return converted(regions, real)
    table = np.empty((count_regions(regions), regions[0].shape[-1] + 1), real)
    if isinstance(regions, list):
        table[:, 0] = np.arange(len(regions)).repeat([len(boxes) for boxes in regions])
        np.concatenate([converted(boxes, real) for boxes in regions], out=table[:, 1:])
    else:
        by_image = table.reshape(*regions.shape[:2], -1)
        by_image[..., 0] = np.arange(len(regions))[:, None]
        by_image[..., 1:] = converted(regions, real)
    return table


def survey(table: Array, level: Level, bins: Bins) -> tuple[Array, Array, float]:
    """A level's regions in visiting order, every region's place, and about how much they read.

    Proposals crowd around objects. Taken in this order, they find their pixels in the cache.
    """
    places = np.empty(len(table), INDEX)
    _, _, height, width = level.images.shape
    count, reads = _survey(table, bins, *level[1:], height, width, places)
    return places.argsort()[:count], places, reads


def first_of_each_image(order: Array, places: Array, batch: int) -> list[int]:
    """Where in `order` each image's regions start, and the last one's end."""
    starts: list[int] = places[order].searchsorted(np.arange(batch + 1) << 32).tolist()
    return starts


@inline
def is_finite(table: Array, region: int) -> bool:
    total = zero_of(table)
    for column in range(1, table.shape[1]):
        total += peek(table, (region, column)) * zero_of(table)
    return bool(total == 0)


@inline
def hull_of(table: Array, region: int, scale: float, method: int) -> tuple[float, ...]:
    """Left, top, right and bottom of a box, in pixels, that is about the region or larger."""
    x, y = peek(table, (region, 1)) * scale, peek(table, (region, 2)) * scale
    third, fourth = peek(table, (region, 3)) * scale, peek(table, (region, 4)) * scale
    if method == ROTATED:
        radius = np.hypot(third, fourth) / 2
        return x - radius, y - radius, x + radius, y + radius
    return minimum(x, third), minimum(y, fourth), maximum(x, third), maximum(y, fourth)


@kernel
def _survey(
    table: Input,
    bins: Bins,
    scale: float,
    least_area: float,
    area_limit: float,
    height: int,
    width: int,
    places: DenseOutput,
) -> tuple[int, float]:
    """Key each of the level's regions by image, band and column."""
    count, reads = 0, 0.0
    for region in range(len(table)):
        area = peek(table, (region, 3)) - peek(table, (region, 1))
        area = maximum(area * (peek(table, (region, 4)) - peek(table, (region, 2))), 0)
        if area < cast(least_area, area) or area >= cast(area_limit, area):
            store(places, (region,), _ELSEWHERE)
            continue
        left, top, right, bottom = hull_of(table, region, scale, bins.method)
        rows = maximum(minimum(bottom, height) - maximum(top, 0), 0)
        columns = maximum(minimum(right, width) - maximum(left, 0), 0)
        if bins.samples:
            rows = minimum(rows, 2 * bins.samples * bins.rows)
            columns = minimum(columns, 2 * bins.samples * bins.columns)
        if peek(table, (region, 0)) == PADDING_IMAGE or not is_finite(table, region):
            rows = columns = 0
        count, reads = count + 1, reads + (rows + bins.rows) * (columns + bins.columns)
        image = int(maximum(peek(table, (region, 0)), 0))  # padding goes with the first image
        band = int(minimum(maximum((top + bottom) / (2 * _BAND_ROWS), 0), 0xFFFF))
        column = int(minimum(maximum((left + right) / 2, 0), 0xFFFF))
        store(places, (region,), image << 32 | band << 16 | column)
    return count, reads
