"""RoIAlign: each region's taps are merged once per axis, then vectors of channels stream by."""

import functools

import numpy as np

from cuvision._core.dtypes import INDEX, Array, compute_dtype
from cuvision._core.images import flat_planes, result_shape
from cuvision._core.regions import PADDING_IMAGE, Bins, Regions
from cuvision._cpu.arrays import empty
from cuvision._cpu.channels import (
    TILE,
    is_worth_regrouping,
    load_channels,
    run_regrouped,
    vector_form,
    write_tile,
)
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, Static, kernel
from cuvision._cpu.memory import local_array, peek, store, zero_of
from cuvision._cpu.regions import place_axis_taps, region_table, tap_capacity
from cuvision._cpu.simd import cast, fma, minimum, splat
from cuvision._cpu.threads import spread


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

    def pool(order: Array, slab: Array, first_image: int, chosen: slice, *span: int) -> None:
        starts = np.empty((2, max(bins.rows, bins.columns) + 1), INDEX)
        offsets, weights = np.empty((2, capacity), INDEX), np.empty((2, capacity), real)
        _pool_regions(
            slab, first_image, table, order[span[0] : span[1]], bins,
            starts, offsets, weights, out[:, chosen], *vector_form(slab),
        )  # fmt: skip

    reads = _estimate_reads(table, bins, height, width)
    cost = reads * (0.1 * channels + 1)
    if is_worth_regrouping(images, reads / (batch * height * width)):
        order = table[:, 0].argsort(kind="stable")
        first_regions = table[order, 0].searchsorted(np.arange(batch + 1)).tolist()
        first_regions[0] = 0  # padding regions go with the first image
        run_regrouped(images, first_regions, cost, functools.partial(pool, order))
    else:
        spread(functools.partial(pool, np.arange(count), images, 0, slice(None)), 0, count, cost)
    return result


@kernel
def _estimate_reads(table: Input, bins: Bins, height: int, width: int) -> float:
    """About how many pixels the regions read in each channel."""
    reads = 0.0
    for region in range(len(table)):
        rows = abs(peek(table, (region, 4)) - peek(table, (region, 2))) * bins.scale
        columns = abs(peek(table, (region, 3)) - peek(table, (region, 1))) * bins.scale
        rows = minimum(rows, 2 * bins.samples * bins.rows if bins.samples else height)
        columns = minimum(columns, 2 * bins.samples * bins.columns if bins.samples else width)
        reads += (rows + bins.rows) * (columns + bins.columns)
    return reads


@kernel
def _pool_regions(
    images: Input,
    first_image: int,
    table: Input,
    chosen: DenseInput,
    bins: Bins,
    starts: DenseOutput,
    offsets: DenseOutput,
    weights: DenseOutput,
    out: Output,
    lanes: Static,
    form: Static,
) -> None:
    """Pool the `chosen` rows of `table` from `images`, a slab that starts at `first_image`."""
    zero = zero_of(images)
    tile = local_array(zero, (TILE, lanes))
    channels = images.shape[1]
    for region in chosen:
        image = int(peek(table, (region, 0)))
        # What bins start from: zero, or NaN if a corner is not finite. Such regions read nothing.
        base = zero
        for column in range(1, 5):
            base += peek(table, (region, column)) * zero
        if image == PADDING_IMAGE or base != 0:
            base = zero if image == PADDING_IMAGE else cast(np.nan, zero)
            for row in range(bins.rows + 1):
                store(starts, (0, row), 0)
        else:
            for axis in range(2):
                edges = (peek(table, (region, 2 - axis)), peek(table, (region, 4 - axis)))
                place_axis_taps(edges, bins, axis, images, (starts, offsets, weights))

        for channel in range(0, channels, lanes):
            count = minimum(channels - channel, lanes)
            source = (image - first_image) * images.strides[0] + channel * images.strides[1]
            target = region * out.strides[0] + channel * out.strides[1]
            filled = 0
            for row in range(bins.rows):
                for column in range(bins.columns):
                    total = splat(base, lanes)
                    for y in range(peek(starts, (0, row)), peek(starts, (0, row + 1))):
                        line = source + peek(offsets, (0, y))
                        across = splat(zero, lanes)
                        for x in range(peek(starts, (1, column)), peek(starts, (1, column + 1))):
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
