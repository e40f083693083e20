"""The kernel of a resize: its loops over crops, tiles of columns and groups of eight rows."""

from typing import NamedTuple

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import DenseInput, DenseOutput, Static, as_int64, inline, kernel
from cuvision._cpu.simd.any_dtype import AnyOutput
from cuvision._cpu.simd.memory import load, load_scalar, local_array
from cuvision._cpu.simd.vectors import lane_max, maximum, minimum
from cuvision._ops.frames.cpu.passes import (
    Addressing,
    Finish,
    Runs,
    run_summer_for,
    sum_columns,
    sum_gathered,
    transpose,
    write_run,
)
from cuvision._ops.frames.cpu.pixels import Source
from cuvision._ops.frames.cpu.windows import LANES, Axis, axis_of, place_windows
from cuvision._ops.frames.filters import Filter, Placement

MAX_TILE_COLUMNS = 256
RESULT, IMAGE, X1, Y1, X2, Y2 = range(6)  # the columns of a table of crops


class Crops(NamedTuple):
    table: DenseInput  # [K, 6] float64. Padding has an empty box
    placement: Placement
    filter: Filter


class Tiling(NamedTuple):
    """How the kernel walks the source. A run is a piece of a row, loaded as contiguous memory."""

    channels: int  # taken at a time
    pixel_step: int  # in a run, in elements. It is 0 if pixels must be gathered
    channel_step: int  # likewise. It is 0 if each channel has a run of its own
    least_span: int  # the pixels that fill one vector
    span: int  # the most pixels that a tile's windows cover
    columns: int  # the most columns of the result in a tile
    is_result_interleaved: bool  # whether a row of the result is one run


class Scratch(NamedTuple):
    lines: DenseOutput  # [LANES, capacity]
    columns: DenseOutput  # [capacity, LANES]
    results: DenseOutput  # [capacity, LANES]
    column_weights: DenseOutput  # [taps, LANES]
    row_weights: DenseOutput  # [taps, LANES]


@inline
def axes_of(source: Source, crops: Crops, crop: int) -> tuple[Axis, Axis]:
    table, (top, left, rows, columns), _ = crops
    x1, x2 = load_scalar(table, (crop, X1)), load_scalar(table, (crop, X2))
    y1, y2 = load_scalar(table, (crop, Y1)), load_scalar(table, (crop, Y2))
    _, _, height, width = source.images.shape
    return axis_of(x1, x2, left, columns, width), axis_of(y1, y2, top, rows, height)


@inline
def _whole_vectors(length: int) -> int:
    return (length + LANES - 1) & -LANES


@inline
def _tile_width(
    axis: Axis, filter: Filter, tiling: Tiling, weight_rows: int, columns: int
) -> tuple[int, int]:
    """How many columns of a crop a tile has, and the most taps in one of their windows."""
    _, extent, _, outputs, length = axis
    scale = extent / outputs
    window = 2 * filter.radius * (maximum(scale, 1.0) if filter.widens else 1.0)
    taps = int(minimum(window + 2, length))
    most = tiling.columns
    if tiling.span < length:
        most = int(minimum((tiling.span - taps) / scale + 1, most))
    most = minimum(most, weight_rows // taps * LANES)
    if most < LANES:
        return most, taps
    most &= -LANES
    tiles = (columns + most - 1) // most
    return _whole_vectors((columns + tiles - 1) // tiles), taps


@inline
def _span_of(bounds: Array, columns: int, least: int, width: int, is_nv12: int) -> tuple[int, int]:
    """The first column that a tile reads, and the column count (0 if the tile is all fill)."""
    low, high = width, 0
    for column in range(columns):
        first, count = load_scalar(bounds, (0, column)), load_scalar(bounds, (1, column))
        if count:
            low, high = minimum(low, first), maximum(high, first + count)
    if high == 0:
        return 0, 0
    if is_nv12:
        low, high = low & -2, (high + 1) & -2
    count = maximum(high - low, least)
    return minimum(low, width - count), count


@inline
def _runs_of(
    tiling: Tiling, image: int, channel: int, count: int, low: int, span: int
) -> tuple[Runs, Addressing]:
    """The runs that hold `count` channels of `span` pixels, and how to index them in a line."""
    # A run starts at its lowest address, which a negative step puts at its far end.
    pixel_step = tiling.pixel_step or 1
    run_column = low if pixel_step > 0 else low + span - 1
    run_channel = count - 1 if tiling.channel_step < 0 else 0
    runs, depth = (1, count) if tiling.channel_step else (count, 1)
    length = (span - 1) * abs(pixel_step) + depth
    pitch = _whole_vectors(length)
    addressing = run_channel - run_column * pixel_step, pixel_step, tiling.channel_step or pitch
    return (image, channel + run_channel, run_column, runs, length, pitch), addressing


@inline
def _sum_rows(
    source: Source, tiling: Tiling, runs: Runs, bounds: Array, scratch: Scratch, ahead: int,
    is_nv12: int,
) -> None:  # fmt: skip
    """The vertical pass of `LANES` rows, each into its own line."""
    weights = scratch.row_weights
    for lane in range(LANES):
        first, taps = load_scalar(bounds, (0, lane)), load_scalar(bounds, (1, lane))
        window = as_int64(first), as_int64(taps), weights, lane * weights.itemsize
        if tiling.pixel_step:
            run_summer_for(is_nv12)(source, runs, window, ahead, scratch.lines[lane])
        else:
            sum_gathered(source, runs, window, scratch.lines[lane], is_nv12)


@inline
def _write_rows(
    lines: Array, tiling: Tiling, shape: tuple[int, int, int], pitch: int, out: AnyOutput, at: int
) -> None:
    """Write (channels, rows, columns) of finished values, from byte `at` of the result on."""
    (runs, rows, length), (_, channel_step, row_step, step, _) = shape, out.bytes.strides
    if tiling.is_result_interleaved:
        runs, length, step = 1, runs * length, channel_step
    for run in range(runs):
        for row in range(rows):
            start = at + run * channel_step + row * row_step
            write_run(lines[row], run * pitch, length, out, start, step)


@kernel
def resize_tiles(
    source: Source,
    crops: Crops,
    tiling: Tiling,
    finish: Finish,
    scratch: Scratch,
    out: AnyOutput,
    is_nv12: Static,
    start: int,
    stop: int,
) -> None:
    """Fill the groups of `LANES` rows in [start, stop), which are numbered across the crops."""
    lines, transposed, results, column_weights, row_weights = scratch
    _, channels, rows, columns, _ = out.bytes.shape
    result_step, channel_step, row_step, column_step, _ = out.bytes.strides
    groups, filter, zero = (rows + LANES - 1) // LANES, crops.filter, as_int64(0)
    column_bounds = local_array(np.int32(0), (2, MAX_TILE_COLUMNS))
    row_bounds = local_array(np.int32(0), (2, LANES))
    for crop in range(start // groups, (stop + groups - 1) // groups):
        image = int(load_scalar(crops.table, (crop, IMAGE)))
        result = int(load_scalar(crops.table, (crop, RESULT)))
        x_axis, y_axis = axes_of(source, crops, crop)
        tile_width, taps = _tile_width(x_axis, filter, tiling, len(column_weights), columns)
        ahead = int(minimum(y_axis[1] / y_axis[3] + 0.999, 1024))  # the rows to the next window
        first_row = maximum(start - crop * groups, 0) * LANES
        stop_row = minimum((stop - crop * groups) * LANES, rows)
        for left in range(0, columns, tile_width):
            width = minimum(tile_width, columns - left)
            for at in range(0, width, LANES):
                row = at // LANES * taps
                place_windows(x_axis, filter, left + at, column_bounds, at, column_weights, row)
            windows, pitch = (column_bounds, column_weights, taps, width), _whole_vectors(width)
            low, span = _span_of(column_bounds, width, tiling.least_span, x_axis[4], is_nv12)
            for channel in range(0, channels, tiling.channels):
                count = minimum(tiling.channels, channels - channel)
                runs, addressing = _runs_of(tiling, image, channel, count, low, span)
                sums, line_length = (transposed, addressing), runs[3] * runs[5]
                steps = (count, 1) if tiling.is_result_interleaved else (1, pitch)
                target = results, steps[0], steps[1]
                corner = result * result_step + channel * channel_step + left * column_step
                has_fill = False  # whether `lines` holds finished rows of the fill
                for top in range(first_row, stop_row, LANES):
                    place_windows(y_axis, filter, top, row_bounds, zero, row_weights, zero)
                    row_taps = load(row_bounds, (1, 0), LANES)
                    reads = span > 0 and lane_max(row_taps) > 0
                    if reads:
                        _sum_rows(source, tiling, runs, row_bounds, scratch, ahead, is_nv12)
                        transpose(lines, transposed, line_length, True)
                    if reads or not has_fill:
                        sum_columns(sums, windows, row_taps, (channel, count), finish, target)
                        transpose(results, lines, count * pitch, False)
                    has_fill = not reads
                    shape = count, minimum(stop_row - top, LANES), width
                    _write_rows(lines, tiling, shape, pitch, out, corner + top * row_step)
