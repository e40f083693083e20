"""The taps of a vector of locations, applied to one channel, or to a few interleaved channels."""

from typing import Any, NamedTuple, TypeAlias

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import DenseInput, chooser, inline
from cuvision._cpu.simd.interleaved import (
    GATHERED_FIELDS,
    PAIR_BYTES,
    gather_byte_pairs,
    gather_interleaved,
)
from cuvision._cpu.simd.memory import clear, gather, load, load_fields, load_scalar, store, zero_of
from cuvision._cpu.simd.vectors import (
    Vector,
    deinterleave,
    fma,
    fma_each,
    mask_bits,
    repeat,
    splat,
    unweave,
    weave,
    where,
)
from cuvision._ops.sampling.cpu.taps import LOCATIONS, TapTables, inside_weight
from cuvision._ops.sampling.pixel_transform import OFFSET, SCALE

# What one load reads: a row of one channel's taps, one pixel's channels, or two uint8 pixels.
ROWS, PIXELS, BYTE_PAIRS = range(3)
FEW_CHANNELS = GATHERED_FIELDS  # with more adjacent channels, vectors run along the channels

# The images, and the byte that tap offsets count from in the first channel to be read.
Planes: TypeAlias = tuple[Array, int]
# The weight of a row of taps, the table of weights, and the vector's first location in that table.
RowWeights: TypeAlias = tuple[Vector, Array, int]


class TransformTable(NamedTuple):
    """A `PixelTransform`, as kernels take it."""

    values: DenseInput  # [3, channels], from `host_table`
    is_needed: bool  # False for the identity


def choose_loads(images: Array, taps: int) -> tuple[int, int]:
    """The kind of load for [N, C, ...] images, and how many pixels it may read past the taps."""
    channels, step, item = images.shape[1], images.strides[-1], images.itemsize
    if (
        1 < channels <= GATHERED_FIELDS
        and abs(images.strides[1]) == item
        and step >= channels * item
    ):
        if item == 1 and taps > 1 and 2 * step <= PAIR_BYTES:
            return BYTE_PAIRS, (PAIR_BYTES - channels - 1) // step
        return PIXELS, int(channels < GATHERED_FIELDS)
    return ROWS, row_overread(images, taps)


def row_overread(images: Array, taps: int) -> int:
    """The overread of `ROWS` loads: 0 if a row of taps is contiguous, or else the whole width.

    With an overread of the whole width no location is interior, so every vector takes the edge
    path.
    """
    return 0 if taps == 1 or images.strides[-1] == images.itemsize else int(images.shape[-1])


@inline
def _sum_rows(
    source: Planes,
    tables: TapTables,
    at: int,
    results: Array,
    channels: int,
    dims: int,
    taps: int,
    load_kind: int,
) -> None:
    """Sample a vector of locations whose taps are all inside the image.

    `results` is [channel, LOCATIONS]. Each load reads one row of a location's taps.
    """
    images, start = source
    offsets, weights = tables
    zero = splat(zero_of(weights), LOCATIONS)
    corners = weave(load(offsets, (0, 0, at), LOCATIONS), taps)
    for channel in range(channels):
        column_sums = repeat(zero, taps)
        for z in range(taps if dims == 3 else 1):
            layer = start + channel * images.strides[1] + z * images.strides[-3]
            for y in range(taps):
                weight = load(weights, (1, y, at), LOCATIONS)
                if dims == 3:
                    weight = weight * load(weights, (2, z, at), LOCATIONS)
                pixels = gather(images, layer + y * images.strides[-2], corners, taps)
                column_sums = fma(pixels, repeat(weave(weight, taps), taps), column_sums)
        total = zero
        for x, column_sum in enumerate(deinterleave(column_sums, taps)):
            total = fma(unweave(column_sum, taps), load(weights, (0, x, at), LOCATIONS), total)
        store(results, (channel, 0), total)


@inline
def _add_pixels(
    line: Planes, corners: Vector, weights: RowWeights, totals: Any, channels: int, taps: int
) -> Any:
    """`totals` plus one row of weighted taps, loading all of a pixel's channels at once."""
    images, start = line
    row, table, at = weights
    for x in range(taps):
        pixels = gather_interleaved(images, start + x * images.strides[-1], corners, channels)
        totals = fma_each(pixels, row * load(table, (0, x, at), LOCATIONS), totals)
    return totals


@inline
def _add_byte_pairs(
    line: Planes, corners: Vector, weights: RowWeights, totals: Any, channels: int, taps: int
) -> Any:
    """As `_add_pixels`, loading two adjacent uint8 pixels at once."""
    images, start = line
    row, table, at = weights
    step = images.strides[-1]
    for x in range(0, taps, 2):
        left, right = gather_byte_pairs(images, start + x * step, corners, step, channels)
        totals = fma_each(left, row * load(table, (0, x, at), LOCATIONS), totals)
        totals = fma_each(right, row * load(table, (0, x + 1, at), LOCATIONS), totals)
    return totals


_row_adder_for = chooser({PIXELS: _add_pixels, BYTE_PAIRS: _add_byte_pairs})


@inline
def _sum_interleaved(
    source: Planes,
    tables: TapTables,
    at: int,
    results: Array,
    channels: int,
    dims: int,
    taps: int,
    load_kind: int,
) -> None:
    """As `_sum_rows`, where a pixel's channels are adjacent, in order or reversed."""
    images, start = source
    offsets, weights = tables
    is_reversed = images.strides[1] < 0
    start += (channels - 1) * images.strides[1] if is_reversed else 0
    corners = load(offsets, (0, 0, at), LOCATIONS)
    clear(results)
    totals = load_fields(results, (0, 0), channels, LOCATIONS)
    for z in range(taps if dims == 3 else 1):
        for y in range(taps):
            line = images, start + z * images.strides[-3] + y * images.strides[-2]
            weight = load(weights, (1, y, at), LOCATIONS)
            if dims == 3:
                weight = weight * load(weights, (2, z, at), LOCATIONS)
            totals = _row_adder_for(load_kind)(
                line, corners, (weight, weights, at), totals, channels, taps
            )
    for channel in range(channels):
        store(results, (channels - 1 - channel if is_reversed else channel, 0), totals[channel])


interior_sampler_for = chooser(
    {ROWS: _sum_rows, PIXELS: _sum_interleaved, BYTE_PAIRS: _sum_interleaved}
)


@inline
def read_row(source: Planes, offsets: Array, at: int, row: tuple[int, int], taps: int) -> Any:
    """The pixels at each x tap of one contiguous (z, y) `row`. All lanes must be interior."""
    images, start = source
    line = start + row[0] * images.strides[-3] + row[1] * images.strides[-2]
    return deinterleave(gather(images, line, load(offsets, (0, 0, at), LOCATIONS), taps), taps)


@inline
def read_tap(
    source: Planes, offsets: Array, at: int, tap: tuple[int, int, int], fill: Vector, dims: int
) -> Vector:
    """The pixels at one (z, y, x) tap. Lanes outside the image get `fill`."""
    images, start = source
    z, y, x = tap
    columns, rows = load(offsets, (0, x, at), LOCATIONS), load(offsets, (1, y, at), LOCATIONS)
    shifts, signs = rows + columns, rows | columns
    if dims == 3:
        layers = load(offsets, (2, z, at), LOCATIONS)
        shifts, signs = shifts + layers, signs | layers
    is_inside = signs >= 0
    if not mask_bits(is_inside):
        return fill
    return where(is_inside, gather(images, start, where(is_inside, shifts, 0), 1), fill)


@inline
def _sum_anywhere(source: Planes, tables: TapTables, at: int, dims: int, taps: int) -> Vector:
    """Sample one channel at a vector of locations. Taps outside the image count as zero."""
    offsets, weights = tables
    total = zero = splat(zero_of(weights), LOCATIONS)
    for z in range(taps if dims == 3 else 1):
        plane = zero
        for x in range(taps):
            column_sum = zero
            for y in range(taps):
                pixels = read_tap(source, offsets, at, (z, y, x), zero, dims)
                column_sum = fma(pixels, load(weights, (1, y, at), LOCATIONS), column_sum)
            plane = fma(column_sum, load(weights, (0, x, at), LOCATIONS), plane)
        total = fma(plane, load(weights, (2, z, at), LOCATIONS), total) if dims == 3 else plane
    return total


@inline
def sum_at_edges(
    source: Planes, tables: TapTables, at: int, fills: Array, results: Array, dims: int, taps: int
) -> None:
    """Sample a vector into [channel, LOCATIONS] `results`. Taps outside the image get `fills`."""
    images, origin = source
    inside = inside_weight(tables, at, dims, taps)
    for channel in range(len(results)):
        total = _sum_anywhere(
            (images, origin + channel * images.strides[1]), tables, at, dims, taps
        )
        filled = fma(1 - inside, load_scalar(fills, (channel,)), total)
        store(results, (channel, 0), where(inside == 1, total, filled))


@inline
def store_fill(fills: Array, results: Array, group: int) -> None:
    """Set [channel, LOCATIONS] `results` to each channel's fill."""
    for member in range(group):
        store(results, (member, 0), splat(load_scalar(fills, (member,)), LOCATIONS))


@inline
def scale_and_offset(results: Array, transform: Array, channel: int, count: int) -> None:
    """Scale and offset the samples of `count` channels, from `channel` on."""
    for member in range(count):
        scale = load_scalar(transform, (SCALE, channel + member))
        offset = load_scalar(transform, (OFFSET, channel + member))
        store(results, (member, 0), fma(load(results, (member, 0), LOCATIONS), scale, offset))
