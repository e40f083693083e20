"""The taps of a vector of locations, applied to one channel or to the few of a packed pixel."""

from typing import Any, TypeAlias

from cuvision._core.dtypes import Array
from cuvision._core.tones import OFFSET, SCALE
from cuvision._cpu.interleaved import (
    GATHERED_FIELDS,
    PAIR_BYTES,
    gather_byte_pairs,
    gather_interleaved,
)
from cuvision._cpu.jit import chooser, inline
from cuvision._cpu.memory import clear, gather, load, load_fields, peek, store, zero_of
from cuvision._cpu.simd import (
    Vector,
    fma,
    fma_each,
    mask_bits,
    repeat,
    splat,
    unweave,
    unzip,
    weave,
    where,
)
from cuvision._cpu.taps import LOCATIONS, Tables, inside_share

# What one load takes: a row of one channel's taps, a pixel's channels, or two uint8 pixels'.
ROWS, PACKED, BYTE_PAIRS = range(3)
FEW_CHANNELS = GATHERED_FIELDS  # more, if they are adjacent, fill vectors of their own

# Images, and the byte that offsets count from in the first of some channels.
Planes: TypeAlias = tuple[Array, int]
# The weight of a row of taps, and the table and location of the weights along it.
RowWeights: TypeAlias = tuple[Vector, Array, int]


def choose_loads(images: Array, taps: int) -> tuple[int, int]:
    """The form of load for [N, C, ...] images, and how many pixels it may run past the taps."""
    channels, step, item = images.shape[1], images.strides[-1], images.itemsize
    if (
        1 < channels <= GATHERED_FIELDS
        and abs(images.strides[1]) == item
        and step >= channels * item
    ):
        if item == 1 and taps > 1 and 2 * step <= PAIR_BYTES:
            return BYTE_PAIRS, (PAIR_BYTES - channels - 1) // step
        return PACKED, int(channels < GATHERED_FIELDS)
    return ROWS, spare_for_rows(images, taps)


def spare_for_rows(images: Array, taps: int) -> int:
    """Where a row of taps is not one load, the whole width: every location then nears an edge."""
    return 0 if taps == 1 or images.strides[-1] == images.itemsize else int(images.shape[-1])


@inline
def _sum_rows(
    source: Planes,
    tables: Tables,
    at: int,
    results: Array,
    channels: int,
    dims: int,
    taps: int,
    form: int,
) -> None:
    """Samples whose taps are all inside, into [channel, LOCATIONS]. A row of taps is one load."""
    images, start = source
    offsets, weights = tables
    zero = splat(zero_of(weights), LOCATIONS)
    corners = weave(load(offsets, (0, 0, at), LOCATIONS), taps)
    for channel in range(channels):
        runs = repeat(zero, taps)
        for z in range(taps if dims == 3 else 1):
            layer = start + channel * images.strides[1] + z * images.strides[-3]
            for y in range(taps):
                weight = load(weights, (1, y, at), LOCATIONS)
                if dims == 3:
                    weight = weight * load(weights, (2, z, at), LOCATIONS)
                pixels = gather(images, layer + y * images.strides[-2], corners, taps)
                runs = fma(pixels, repeat(weave(weight, taps), taps), runs)
        total = zero
        for x, down in enumerate(unzip(runs, taps)):
            total = fma(unweave(down, taps), load(weights, (0, x, at), LOCATIONS), total)
        store(results, (channel, 0), total)


@inline
def _add_pixels(
    line: Planes, corners: Vector, weights: RowWeights, totals: Any, channels: int, taps: int
) -> Any:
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
    images, start = line
    row, table, at = weights
    step = images.strides[-1]
    for x in range(0, taps, 2):
        left, right = gather_byte_pairs(images, start + x * step, corners, step, channels)
        totals = fma_each(left, row * load(table, (0, x, at), LOCATIONS), totals)
        totals = fma_each(right, row * load(table, (0, x + 1, at), LOCATIONS), totals)
    return totals


_adder_for = chooser({PACKED: _add_pixels, BYTE_PAIRS: _add_byte_pairs})


@inline
def _sum_packed(
    source: Planes,
    tables: Tables,
    at: int,
    results: Array,
    channels: int,
    dims: int,
    taps: int,
    form: int,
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
            totals = _adder_for(form)(line, corners, (weight, weights, at), totals, channels, taps)
    for channel in range(channels):
        store(results, (channels - 1 - channel if is_reversed else channel, 0), totals[channel])


summer_for = chooser({ROWS: _sum_rows, PACKED: _sum_packed, BYTE_PAIRS: _sum_packed})


@inline
def read_row(source: Planes, offsets: Array, at: int, row: tuple[int, int], taps: int) -> Any:
    """The pixels along one (z, y) of the taps, where those are clear of the edges and adjacent."""
    images, start = source
    line = start + row[0] * images.strides[-3] + row[1] * images.strides[-2]
    return unzip(gather(images, line, load(offsets, (0, 0, at), LOCATIONS), taps), taps)


@inline
def read_tap(
    source: Planes, offsets: Array, at: int, tap: tuple[int, int, int], fill: Vector, dims: int
) -> Vector:
    """The pixels at one (z, y, x) of the taps, wherever they lie, and `fill` for those outside."""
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
def _sum_anywhere(source: Planes, tables: Tables, at: int, dims: int, taps: int) -> Vector:
    """One channel's samples, with zeros outside."""
    offsets, weights = tables
    total = zero = splat(zero_of(weights), LOCATIONS)
    for z in range(taps if dims == 3 else 1):
        plane = zero
        for x in range(taps):
            down = zero
            for y in range(taps):
                pixels = read_tap(source, offsets, at, (z, y, x), zero, dims)
                down = fma(pixels, load(weights, (1, y, at), LOCATIONS), down)
            plane = fma(down, load(weights, (0, x, at), LOCATIONS), plane)
        total = fma(plane, load(weights, (2, z, at), LOCATIONS), total) if dims == 3 else plane
    return total


@inline
def sum_at_edges(
    source: Planes, tables: Tables, at: int, fills: Array, results: Array, dims: int, taps: int
) -> None:
    """Samples into [channel, LOCATIONS] `results`."""
    images, origin = source
    inside = inside_share(tables, at, dims, taps)
    for channel in range(len(results)):
        total = _sum_anywhere(
            (images, origin + channel * images.strides[1]), tables, at, dims, taps
        )
        filled = fma(1 - inside, peek(fills, (channel,)), total)
        store(results, (channel, 0), where(inside == 1, total, filled))


@inline
def fill_blank(fills: Array, results: Array, group: int) -> None:
    for member in range(group):
        store(results, (member, 0), splat(peek(fills, (member,)), LOCATIONS))


@inline
def apply_tones(results: Array, tones: Array, channel: int, count: int) -> None:
    """Scale and offset the samples of `count` channels, from `channel` on."""
    for member in range(count):
        scale, offset = (
            peek(tones, (SCALE, channel + member)),
            peek(tones, (OFFSET, channel + member)),
        )
        store(results, (member, 0), fma(load(results, (member, 0), LOCATIONS), scale, offset))
