"""RoIAlign: each region's taps are merged once per axis, then vectors of channels stream by."""

import functools

import numpy as np

from cuvision._core.dtypes import INDEX, Array, compute_dtype
from cuvision._core.images import flat_planes, result_shape
from cuvision._core.regions import PADDING_IMAGE, Bins, Regions
from cuvision._cpu.arrays import CACHE_LINE, empty
from cuvision._cpu.channels import (
    TILE,
    is_worth_regrouping,
    load_channels,
    run_regrouped,
    vector_form,
    write_tile,
)
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, Static, kernel
from cuvision._cpu.memory import local_array, peek, prefetch, store, zero_of
from cuvision._cpu.regions import place_axis_taps, region_table, tap_capacity
from cuvision._cpu.simd import cast, fma, maximum, minimum, splat
from cuvision._cpu.threads import spread

_BAND_ROWS = 32


def roi_align(images: Array, regions: Regions, bins: Bins, channels_last: bool) -> Array:
    batch, channels, height, width = images.shape
    real = compute_dtype(images.dtype)
    table = region_table(regions, real)
    count = len(table)
    shape = result_shape(count, channels, bins.rows, bins.columns, channels_last)
    if batch == 0:  # every region is padding
        return np.zeros(shape, images.dtype)
    result = empty(shape, images.dtype)
    if result.size == 0:
        return result
    out = flat_planes(result, channels_last)
    capacity = tap_capacity(bins, height, width)

    places = np.empty(count, INDEX)
    reads = _survey(table, bins, height, width, places)
    # Proposals crowd around objects. Taken in this order, they find their pixels in the cache.
    order = places.argsort()

    def pool(slab: Array, first_image: int, planes: Array, start: int, stop: int) -> None:
        offsets, weights = np.empty((2, capacity), INDEX), np.empty((2, capacity), real)
        _pool_regions(
            slab, first_image, table, order, start, stop, bins,
            offsets, weights, planes, *vector_form(slab),
        )  # fmt: skip

    cost = reads * (0.15 * channels + 2)
    if is_worth_regrouping(images, reads / (batch * height * width)):
        first_regions = places[order].searchsorted(np.arange(batch + 1) << 32).tolist()
        run_regrouped(images, out, first_regions, cost, pool)
    else:
        spread(functools.partial(pool, images, 0, out), 0, count, cost)
    return result


@kernel
def _survey(table: Input, bins: Bins, height: int, width: int, places: DenseOutput) -> float:
    """Key each region by image, band and column. Return about how many pixels they all read."""
    reads = 0.0
    for region in range(len(table)):
        x1, y1 = peek(table, (region, 1)) * bins.scale, peek(table, (region, 2)) * bins.scale
        x2, y2 = peek(table, (region, 3)) * bins.scale, peek(table, (region, 4)) * bins.scale
        rows = minimum(abs(y2 - y1), 2 * bins.samples * bins.rows if bins.samples else height)
        columns = minimum(abs(x2 - x1), 2 * bins.samples * bins.columns if bins.samples else width)
        if peek(table, (region, 0)) == PADDING_IMAGE or not abs(x1 + y1 + x2 + y2) < np.inf:
            rows = columns = 0
        reads += (rows + bins.rows) * (columns + bins.columns)
        image = int(maximum(peek(table, (region, 0)), 0))  # padding goes with the first image
        band = int(minimum(maximum((y1 + y2) / (2 * _BAND_ROWS), 0), 0xFFFF))
        column = int(minimum(maximum((x1 + x2) / 2, 0), 0xFFFF))
        store(places, (region,), image << 32 | band << 16 | column)
    return reads


@kernel
def _pool_regions(
    images: Input,
    first_image: int,
    table: Input,
    order: DenseInput,
    start: int,
    stop: int,
    bins: Bins,
    offsets: DenseOutput,
    weights: DenseOutput,
    out: Output,
    lanes: Static,
    form: Static,
) -> None:
    """Pool regions ``order[start:stop]`` from `images`, a slab that starts at `first_image`."""
    zero = zero_of(images)
    tile = local_array(zero, (TILE, lanes))
    channels = images.shape[1]
    # Results are written in bursts, so their lines are fetched while the bins are summed.
    block_bytes = lanes * out.itemsize
    upcoming_step = maximum(out.strides[2], block_bytes)
    for position in range(start, stop):
        region = peek(order, (position,))
        image = int(peek(table, (region, 0)))
        # What bins start from: zero, or NaN if a corner is not finite. Such regions read nothing.
        base = zero
        for column in range(1, 5):
            base += peek(table, (region, column)) * zero
        if image == PADDING_IMAGE or base != 0:
            base = zero if image == PADDING_IMAGE else cast(np.nan, zero)
            for row in range(bins.rows + 1):
                store(offsets, (0, row), 0)
        else:
            for axis in range(2):
                edges = (peek(table, (region, 2 - axis)), peek(table, (region, 4 - axis)))
                place_axis_taps(edges, bins, axis, images, (offsets, weights))

        for channel in range(0, channels, lanes):
            count = minimum(channels - channel, lanes)
            source = (image - first_image) * images.strides[0] + channel * images.strides[1]
            target = region * out.strides[0] + channel * out.strides[1]
            filled, upcoming = 0, target
            for row in range(bins.rows):
                for column in range(bins.columns):
                    for byte in range(0, block_bytes, CACHE_LINE):
                        prefetch(out, upcoming + byte)
                    upcoming += upcoming_step
                    total = splat(base, lanes)
                    for y in range(peek(offsets, (0, row)), peek(offsets, (0, row + 1))):
                        line = source + peek(offsets, (0, y))
                        across = splat(zero, lanes)
                        for x in range(peek(offsets, (1, column)), peek(offsets, (1, column + 1))):
                            at = line + peek(offsets, (1, x))
                            pixel = load_channels(images, at, count, lanes, form)
                            across = fma(pixel, peek(weights, (1, x)), across)
                        total = fma(across, peek(weights, (0, y)), total)
                    store(tile, (filled, 0), total)
                    filled += 1
                    if filled == TILE or (row == bins.rows - 1 and column == bins.columns - 1):
                        write_tile(tile, (filled, count), out, target, lanes)
                        target += filled * out.strides[2]
                        filled = 0
