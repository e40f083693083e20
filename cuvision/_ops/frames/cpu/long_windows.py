"""The slow resize for extreme downscaling, whose windows are too long for a table of weights."""

from cuvision._cpu.jit import Static, kernel
from cuvision._cpu.simd.any_dtype import AnyOutput, store_as
from cuvision._cpu.simd.memory import load_scalar
from cuvision._cpu.simd.vectors import (
    cast,
    copies,
    fma_each,
    lane_max,
    lane_numbers,
    lane_sum,
    maximum,
    minimum,
    splat,
    where_each,
)
from cuvision._ops.frames.cpu.passes import Finish, reader_for
from cuvision._ops.frames.cpu.pixels import Source
from cuvision._ops.frames.cpu.tiles import IMAGE, RESULT, Crops, axes_of
from cuvision._ops.frames.cpu.windows import LANES, find_windows, tap_weights
from cuvision._ops.sampling.pixel_transform import FILL, OFFSET, SCALE


@kernel
def resize_pixels(
    source: Source,
    crops: Crops,
    finish: Finish,
    out: AnyOutput,
    is_nv12: Static,
    start: int,
    stop: int,
) -> None:
    """Fill the pixels [start, stop), numbered across the crops, each by one sum in float64."""
    _, channels, rows, columns, _ = out.bytes.shape
    filter, zero = crops.filter, splat(0.0, LANES)
    for pixel in range(start, stop):
        crop, row, column = pixel // (rows * columns), pixel // columns % rows, pixel % columns
        image = int(load_scalar(crops.table, (crop, IMAGE)))
        result = int(load_scalar(crops.table, (crop, RESULT)))
        x_axis, y_axis = axes_of(source, crops, crop)
        left, width, x_origin, x_step = find_windows(x_axis, filter, splat(column, LANES))
        top, height, y_origin, y_step = find_windows(y_axis, filter, splat(row, LANES))
        for channel in range(0, channels, 3):
            totals, weight_total = copies(zero, 3), zero
            for y in range(int(lane_max(height))):
                sums, row_weight = copies(zero, 3), zero
                for x in range(0, int(lane_max(width)), LANES):
                    taps = cast(lane_numbers(LANES) + x, zero)
                    weights = tap_weights(filter.shape, x_origin, x_step, taps, width)
                    place = source, image, channel, cast(left + minimum(taps, width - 1), x)
                    a, b, c = reader_for(is_nv12)(place, int(lane_max(top)) + y)
                    pixels = cast(a, zero), cast(b, zero), cast(c, zero)
                    sums = where_each(taps < width, fma_each(pixels, weights, sums), sums)
                    row_weight += weights
                weights = tap_weights(filter.shape, y_origin, y_step, zero + y, height)
                totals = fma_each(sums, weights, totals)
                weight_total += row_weight * weights
            for member in range(minimum(channels - channel, 3)):
                own, weight = channel + member, lane_sum(weight_total)
                value = minimum(finish.high, maximum(finish.low, lane_sum(totals[member]) / weight))
                value = value if weight else load_scalar(finish.table, (FILL, own))
                value = value * load_scalar(finish.table, (SCALE, own))
                value += load_scalar(finish.table, (OFFSET, own))
                store_as(out.bytes, (result, own, row, column, 0), out.storage, value)
