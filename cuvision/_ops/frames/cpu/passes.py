"""The two passes of a resize, and the transposes and stores around them, for eight rows of a tile.

The vertical pass has its vectors along a row. Its eight lines are then transposed, so that the
horizontal pass has a vector across the rows, and needs no gather at any scale or layout.
"""

from typing import Any, NamedTuple, TypeAlias

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import DenseInput, as_int64, chooser, inline
from cuvision._cpu.simd.any_dtype import AnyOutput, store_as
from cuvision._cpu.simd.memory import (
    load,
    load_scalar,
    prefetch,
    store,
    transpose_tile,
    zero_of,
)
from cuvision._cpu.simd.vectors import (
    Vector,
    cast,
    copies,
    fma,
    fma_each,
    lane_numbers,
    mask_bits,
    maximum,
    minimum,
    splat,
    where,
)
from cuvision._ops.frames.cpu.pixels import (
    NV12_LANES,
    Source,
    Triple,
    gather_nv12,
    gather_pixels,
    load_nv12,
)
from cuvision._ops.frames.cpu.windows import LANES
from cuvision._ops.sampling.pixel_transform import FILL, OFFSET, SCALE

RUN_LANES = 64
_STORE_LANES = 16
# Taps are summed in blocks of this many, so that a long window's sum keeps its precision.
_TAPS_PER_BLOCK = 64

# (first tap, tap count, table of weights, byte offset of the first weight in the table).
Window: TypeAlias = tuple[int, int, Array, int]
# The first run's image, channel and column; then the number of runs, their length, and the distance
# between their starts in a line.
Runs: TypeAlias = tuple[int, int, int, int, int, int]
# Where a line holds channel c of pixel x: at ``origin + x * pixel_step + c * channel_step``.
Addressing: TypeAlias = tuple[int, int, int]


class Finish(NamedTuple):
    """What is done to a filtered value: it is clipped, and then scaled and offset."""

    low: float
    high: float
    table: DenseInput  # [3, channels], from `host_table`


@inline
def _load_run(place: tuple[Array, int, int], row: int) -> tuple[Vector]:
    """`place` is (images, the run's offset in row 0, how far ahead to prefetch), in bytes."""
    images, start, ahead = place
    at = start + row * images.strides[2]
    prefetch(images, at + ahead)
    return (load(images, at, RUN_LANES),)


@inline
def _load_column(place: tuple[Array, int, int, int, int], pixel: int) -> Triple:
    """`place` is (the transposed lines, the pixel step, and three channels' origins), in bytes."""
    columns, step, first, second, third = place
    at = pixel * step
    return (
        load(columns, at + first, LANES),
        load(columns, at + second, LANES),
        load(columns, at + third, LANES),
    )


# `_PIXELS` and `_NV12_PIXELS` must be 0 and 1, since callers pass `is_nv12` as the key.
_PIXELS, _NV12_PIXELS, _RUN, _NV12_RUN, _COLUMN = range(5)
reader_for = chooser(
    {
        _PIXELS: gather_pixels,
        _NV12_PIXELS: gather_nv12,
        _RUN: _load_run,
        _NV12_RUN: load_nv12,
        _COLUMN: _load_column,
    }
)


@inline
def _weighted_sum(place: Any, window: Window, reader: int, fields: int, lanes: int) -> Any:
    """The weighted sum of a window's taps, as `fields` vectors of `lanes` elements."""
    first, count, weights, at = window
    nothing = splat(cast(-0.0, zero_of(weights)), lanes)  # adding +0 would lose a zero's sign
    sums = totals = copies(nothing, fields)
    tap, stop = 0, minimum(count, _TAPS_PER_BLOCK)
    while True:
        while tap < stop:
            weight = splat(load_scalar(weights, at + tap * LANES * weights.itemsize), lanes)
            sums = fma_each(reader_for(reader)(place, first + tap), weight, sums)
            tap += 1
        if count <= _TAPS_PER_BLOCK:
            return sums
        totals, sums = fma_each(sums, nothing + 1, totals), copies(nothing, fields)
        if tap == count:
            return totals
        stop = minimum(count, stop + _TAPS_PER_BLOCK)


@inline
def _sum_runs(source: Source, runs: Runs, window: Window, ahead: int, line: Array) -> None:
    """The vertical pass over contiguous runs, each into its own part of `line`."""
    images, (image, channel, column, count, length, pitch) = source.images, runs
    image_step, channel_step, row_step, column_step = images.strides
    for run in range(count):
        offset = image * image_step + (channel + run) * channel_step + column * column_step
        for at in range(0, length, RUN_LANES):
            at = minimum(at, length - RUN_LANES)  # the last vector overlaps the one before
            place = images, offset + at * images.itemsize, ahead * row_step
            store(line, (run * pitch + at,), _weighted_sum(place, window, _RUN, 1, RUN_LANES)[0])


@inline
def _sum_nv12_runs(source: Source, runs: Runs, window: Window, ahead: int, line: Array) -> None:
    image, _, column, _, length, pitch = runs
    for at in range(0, length, NV12_LANES):
        at = minimum(at, length - NV12_LANES)
        row = window[0] + ahead
        prefetch(source.images, (image, 0, row, column + at))
        prefetch(source.images, (image, 0, row + 1, column + at))
        prefetch(source.chroma, (image, 0, row >> 1, (column + at) >> 1))
        sums = _weighted_sum((source, image, column + at), window, _NV12_RUN, 3, NV12_LANES)
        for channel in range(3):
            store(line, (channel * pitch + at,), sums[channel])


run_summer_for = chooser({False: _sum_runs, True: _sum_nv12_runs})


@inline
def sum_gathered(source: Source, runs: Runs, window: Window, line: Array, is_nv12: int) -> None:
    """As `_sum_runs`, for any strides. A run is then one channel."""
    image, channel, column, count, length, pitch = runs
    for run in range(0, count, 3):
        for at in range(0, length, LANES):
            columns = minimum(lane_numbers(LANES) + at, length - 1) + column
            sums = _weighted_sum((source, image, channel + run, columns), window, is_nv12, 3, LANES)
            for member in range(minimum(count - run, 3)):
                store(line, ((run + member) * pitch + at,), sums[member])


@inline
def transpose(source: Array, target: Array, length: int, is_from_lines: bool) -> None:
    """Between [LANES, length] lines and [length, LANES] columns."""
    along = LANES * source.itemsize
    for at in range(0, length * source.itemsize, along):
        if is_from_lines:
            transpose_tile(source, at, source.strides[0], target, at * LANES, along)
        else:
            transpose_tile(source, at * LANES, along, target, at, target.strides[0])


@inline
def _terms_of(finish: Finish, channel: int, is_inside: Vector) -> Triple:
    """(transformed fill, scale, offset). Outside rows get a scale of 0 and that fill as offset."""
    scale = splat(load_scalar(finish.table, (SCALE, channel)), LANES)
    offset = load_scalar(finish.table, (OFFSET, channel))
    fill = fma(scale, load_scalar(finish.table, (FILL, channel)), offset)
    return fill, where(is_inside, scale, 0), where(is_inside, offset, fill)


@inline
def _finished(value: Vector, finish: Finish, terms: Triple) -> Vector:
    clipped = minimum(finish.high, maximum(finish.low, value))  # in this order, NaN is kept
    return fma(clipped, terms[1], terms[2])


@inline
def sum_columns(
    source: tuple[Array, Addressing],
    windows: tuple[Array, Array, int, int],
    row_counts: Vector,
    channels: tuple[int, int],
    finish: Finish,
    target: tuple[Array, int, int],
) -> None:
    """The horizontal pass, from transposed lines into transposed results.

    `windows` is (bounds, weights, the most taps in a window, the tile's width). `channels` is
    (first, count), and `target` is (results, their column step, their channel step).
    """
    columns, (origin, pixel_step, channel_step) = source
    bounds, weights, taps, length = windows
    (channel, count), (results, result_step, result_channel_step) = channels, target
    size, is_inside = LANES * columns.itemsize, row_counts > 0
    has_rows = mask_bits(is_inside) != 0
    for a in range(0, count, 3):
        b, c = minimum(a + 1, count - 1), minimum(a + 2, count - 1)
        start, step = origin * size, channel_step * size
        place = columns, pixel_step * size, start + a * step, start + b * step, start + c * step
        terms_a = _terms_of(finish, channel + a, is_inside)
        terms_b = _terms_of(finish, channel + b, is_inside)
        terms_c = _terms_of(finish, channel + c, is_inside)
        step = result_channel_step * size
        for x in range(length):
            values = terms_a[0], terms_b[0], terms_c[0]
            first, own = (
                as_int64(load_scalar(bounds, (0, x))),
                as_int64(load_scalar(bounds, (1, x))),
            )
            if own > 0 and has_rows:
                at = (x & -LANES) * taps + (x & LANES - 1)
                sums = _weighted_sum(
                    place, (first, own, weights, at * weights.itemsize), _COLUMN, 3, LANES
                )
                values = (
                    _finished(sums[0], finish, terms_a),
                    _finished(sums[1], finish, terms_b),
                    _finished(sums[2], finish, terms_c),
                )
            at = x * result_step * size
            store(results, at + a * step, values[0])
            store(results, at + b * step, values[1])
            store(results, at + c * step, values[2])


@inline
def write_run(line: Array, start: int, length: int, out: AnyOutput, at: int, step: int) -> None:
    """Write ``line[start : start + length]`` from byte `at` on, `step` bytes apart."""
    if step == out.bytes.shape[-1] and length >= _STORE_LANES:
        for x in range(0, length, _STORE_LANES):
            x = minimum(x, length - _STORE_LANES)
            prefetch(out.bytes, at + x * step + LANES * out.bytes.strides[2])
            store_as(out.bytes, at + x * step, out.storage, load(line, (start + x,), _STORE_LANES))
    else:
        for x in range(length):
            store_as(out.bytes, at + x * step, out.storage, load_scalar(line, (start + x,)))
