"""2-D grid sampling: taps are placed for a tile of locations, then the channels run over them.

Vectors hold channels where those are, or are worth making, adjacent in memory. Otherwise they
hold neighbouring locations of one channel.
"""

import functools

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.arrays import converted
from cuvision._core.dtypes import FLOAT32, Array, compute_dtype, is_half
from cuvision._core.images import flat_planes, result_shape
from cuvision._core.sampling import Sampling
from cuvision._cpu.channels import (
    TILE,
    is_worth_regrouping,
    load_channels,
    run_regrouped,
    vector_form,
    write_tile,
)
from cuvision._cpu.grids import LOCATIONS, PROBE_SPACING, look_ahead, place_tile, prefetch_grid
from cuvision._cpu.jit import Input, Output, Scalar, Static, kernel
from cuvision._cpu.memory import (
    gather,
    load,
    local_array,
    peek,
    prefetch,
    store,
    store_first,
    zero_of,
)
from cuvision._cpu.simd import fma, mask_bits, minimum, repeat, splat, unweave, unzip, weave, where
from cuvision._cpu.taps import OUTSIDE
from cuvision._cpu.threads import spread


def grid_sample(images: Array, grid: Array, sampling: Sampling, channels_last: bool) -> Array:
    batch, channels, height, width = images.shape
    _, rows, columns, _ = grid.shape
    result = aligned_empty(
        result_shape(batch, channels, rows, columns, channels_last), images.dtype
    )
    if result.size == 0:
        return result
    out = flat_planes(result, channels_last)
    real = compute_dtype(images.dtype)
    if not (real == FLOAT32 and is_half(grid.dtype)):
        grid = converted(grid, real)
    tiles = -(-out.shape[2] // TILE)
    taps = sampling.taps

    def by_channels(slab: Array, first_image: int, planes: Array, start: int, stop: int) -> None:
        _sample_channels(
            slab, first_image, grid, sampling, start, stop, planes,
            _offset_type(slab), taps, *vector_form(slab),
        )  # fmt: skip

    def by_locations(start: int, stop: int) -> None:
        _sample_locations(images, grid, sampling, start, stop, out, _offset_type(images), taps)

    reads = out.shape[2] * taps * taps
    cost = batch * reads * (0.15 * channels + 0.5)
    if is_worth_regrouping(images, reads / (height * width)):
        run_regrouped(images, out, range(0, (batch + 1) * tiles, tiles), cost, by_channels)
    elif channels > 1 and (channels_last or images.strides[1] == images.itemsize):
        spread(functools.partial(by_channels, images, 0, out), 0, batch * tiles, cost)
    else:
        spread(by_locations, 0, batch * tiles, cost)
    return result


def _offset_type(images: Array) -> np.int32 | np.int64:
    """A zero wide enough for offsets within a plane, and for positions over two reflections."""
    _, _, height, width = images.shape
    reach = height * (abs(images.strides[2]) or 4) + width * (abs(images.strides[3]) or 4)
    return np.int32(0) if reach < 2**30 else np.int64(0)


@kernel
def _sample_channels(
    images: Input,
    first_image: int,
    grid: Input,
    sampling: Sampling,
    start: int,
    stop: int,
    out: Output,
    offset_type: Scalar,
    taps: Static,
    lanes: Static,
    form: Static,
) -> None:
    """Sample tiles [start, stop) from `images`, a slab that starts at `first_image`."""
    zero = zero_of(images)
    offsets = local_array(offset_type, (2, taps, TILE))
    weights = local_array(zero, (2, taps, TILE))
    probes = local_array(offset_type, (LOCATIONS,))
    results = local_array(zero, (TILE, lanes))
    _, channels, _, _ = images.shape
    image_step, channel_step, _, column_step = images.strides
    for tile in range(start, stop):
        image, first, length, _ = place_tile(images, grid, sampling, tile, (offsets, weights), taps)
        later = look_ahead(images, grid, image, first, probes)
        for channel in range(0, channels, lanes):
            count = minimum(channels - channel, lanes)
            run = count, channel_step
            source = (image - first_image) * image_step + channel * channel_step
            for location in range(length):
                if location % (PROBE_SPACING // 2) == 0:
                    probe = peek(probes, (location // PROBE_SPACING,))
                    prefetch(images, source + probe + location % PROBE_SPACING * column_step)
                    prefetch_grid(grid, later, location)
                total = splat(zero, lanes)
                for x in range(taps):
                    column = peek(offsets, (1, x, location))
                    down = splat(zero, lanes)
                    for y in range(taps):
                        row = peek(offsets, (0, y, location))
                        pixel = splat(zero, lanes)
                        if not (row | column) & OUTSIDE:
                            pixel = load_channels(images, source + row + column, run, lanes, form)
                        down = fma(pixel, peek(weights, (0, y, location)), down)
                    total = fma(down, peek(weights, (1, x, location)), total)
                store(results, (location, 0), total)
            target = image * out.strides[0] + channel * out.strides[1] + first * out.strides[2]
            write_tile(results, (length, count), out, target, lanes)


@kernel
def _sample_locations(
    images: Input,
    grid: Input,
    sampling: Sampling,
    start: int,
    stop: int,
    out: Output,
    offset_type: Scalar,
    taps: Static,
) -> None:
    """Sample tiles [start, stop) into a result whose locations are adjacent."""
    zero = splat(zero_of(images), LOCATIONS)
    offsets = local_array(offset_type, (2, taps, TILE))
    weights = local_array(zero, (2, taps, TILE))
    probes = local_array(offset_type, (LOCATIONS,))
    corners = local_array(offset_type, (TILE,))
    tables = offsets, weights
    image_step, channel_step, row_step, column_step = images.strides
    for tile in range(start, stop):
        image, first, length, edges = place_tile(images, grid, sampling, tile, tables, taps)
        if taps > 1 and column_step != images.itemsize:
            edges = -1
        later = look_ahead(images, grid, image, first, probes)
        for at in range(0, length, LOCATIONS):
            prefetch_grid(grid, later, at)
            prefetch_grid(grid, later, at + PROBE_SPACING)
            top, left = load(offsets, (0, 0, at), LOCATIONS), load(offsets, (1, 0, at), LOCATIONS)
            store(corners, (at,), top + left)

        # With the channels inside, LLVM would keep a running pointer for each tap, and spill them.
        for channel in range(images.shape[1]):
            source = image * image_step + channel * channel_step
            for at in range(0, length, LOCATIONS):
                prefetch(images, source + peek(probes, (at // PROBE_SPACING,)))
                prefetch(images, source + peek(probes, (at // PROBE_SPACING + 1,)))
                prefetch(out, (image, channel, first + at + TILE))
                total = zero
                if not edges >> (at // LOCATIONS) & 1:
                    # The taps form a square, whose rows are read in one load each.
                    corner = weave(load(corners, (at,), LOCATIONS), taps)
                    runs = repeat(zero, taps)
                    for y in range(taps):
                        pixels = gather(images, source + y * row_step, corner, taps)
                        weight = weave(load(weights, (0, y, at), LOCATIONS), taps)
                        runs = fma(pixels, repeat(weight, taps), runs)
                    for x, down in enumerate(unzip(runs, taps)):
                        total = fma(
                            unweave(down, taps), load(weights, (1, x, at), LOCATIONS), total
                        )
                else:
                    for x in range(taps):
                        columns = load(offsets, (1, x, at), LOCATIONS)
                        down = zero
                        for y in range(taps):
                            rows = load(offsets, (0, y, at), LOCATIONS)
                            inside = ((rows | columns) & OUTSIDE) == 0
                            tapped = zero
                            if mask_bits(inside):
                                tapped = gather(images, source, where(inside, rows + columns, 0), 1)
                            weight = load(weights, (0, y, at), LOCATIONS)
                            down = fma(where(inside, tapped, 0), weight, down)
                        total = fma(down, load(weights, (1, x, at), LOCATIONS), total)
                if length - at >= LOCATIONS:
                    store(out, (image, channel, first + at), total)
                else:
                    store_first(out, (image, channel, first + at), length - at, total)
