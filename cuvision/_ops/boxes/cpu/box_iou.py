"""Overlaps of boxes. Both sets are read onto the stack a tile at a time."""

import functools

from cuvision._core.dtypes import Array
from cuvision._cpu.channel_vectors import store_partial
from cuvision._cpu.jit import Input, Output, Static, inline, kernel
from cuvision._cpu.radix_sort import read_indices
from cuvision._cpu.simd.memory import (
    gather,
    load,
    load_fields,
    load_scalar,
    local_array,
    scatter,
    splat_fields,
    store,
    store_fields,
    zero_of,
)
from cuvision._cpu.simd.vectors import (
    Vector,
    cast,
    count_bits,
    lane_numbers,
    lowest_bit,
    mask_bits,
    minimum,
    splat,
)
from cuvision._cpu.threads import parallel_for
from cuvision._ops.boxes.cpu.any_format import LANES, fields_for, overlap, reader_for
from cuvision._ops.boxes.cpu.axis_aligned import BOX_FIELDS, intersection
from cuvision._ops.boxes.cpu.penalised_iou import aspect_angle, penalised_iou
from cuvision._ops.boxes.formats import COMPLETE, PROBIOU, Comparison

_ROWS, _COLUMNS = 128, 512  # of a tile
_BOXES = _ROWS + _COLUMNS
_BLOCKS = _BOXES // LANES
_COLUMN_BITS = _COLUMNS.bit_length() - 1
_QUEUE_SIZE = _COLUMNS + LANES
_EVERY_LANE = -1


def box_iou(first: Array, second: Array, out: Array, comparison: Comparison) -> None:
    """From [B, N, K] and [B, M, K], fill `out`: [B, N, M], or [B, N] for paired boxes."""
    fields = fields_for(comparison.format, comparison.metric)
    cost = out.size * (0.5 if fields == BOX_FIELDS else 4)
    if out.ndim == 2:
        if len(out) > out.shape[1]:  # vectorise along the longer axis
            first, second, out = first.swapaxes(0, 1), second.swapaxes(0, 1), out.T
        work = functools.partial(_paired, first, second, comparison, out, fields)
        parallel_for(work, 0, out.shape[1], 10 * cost)
        return
    batch, rows, columns = out.shape
    # If the rows are too short to fill a vector, transpose the result and vectorise the other axis.
    if columns < LANES // 4 < rows:
        first, second, out, rows, columns = second, first, out.swapaxes(1, 2), columns, rows
        comparison = comparison.swapped()
    arguments = first, second, comparison, out, fields
    if fields == BOX_FIELDS or comparison.metric == PROBIOU:
        work = functools.partial(_every_pair, *arguments, comparison.is_penalised)
    else:
        work = functools.partial(_intersecting_pairs, *arguments)
    tiles = batch * -(-rows // _ROWS) * -(-columns // _COLUMNS)
    parallel_for(work, 0, tiles, cost)


@inline
def _write_overlaps(out: Array, at: int, count: int, overlaps: Vector) -> None:
    """Write up to `count` lanes of `overlaps` along the last axis of `out`, from byte `at`."""
    step, overlaps = out.strides[-1], cast(overlaps, zero_of(out))
    if step != out.itemsize:
        lanes = local_array(overlaps, (LANES,))
        store(lanes, (0,), overlaps)
        for lane in range(minimum(count, LANES)):
            store(out, at + lane * step, load_scalar(lanes, (lane,)))
    else:
        store_partial(out, at, count, overlaps, LANES)


@kernel
def _paired(
    first: Input,
    second: Input,
    comparison: Comparison,
    out: Output,
    fields: Static,
    start: int,
    stop: int,
) -> None:
    for image in range(len(out)):
        for index in range(start, stop, LANES):
            indices = minimum(lane_numbers(LANES) + index, stop - 1)
            firsts = reader_for(fields)(first[image], indices * first.strides[1], comparison.format)
            seconds = reader_for(fields)(
                second[image], indices * second.strides[1], comparison.format
            )
            overlaps = overlap(firsts, seconds, comparison.metric, zero_of(first), _EVERY_LANE)
            at = image * out.strides[0] + index * out.strides[1]
            _write_overlaps(out, at, stop - index, overlaps)


@inline
def _read_tile(
    sets: tuple[Array, Array], box_format: int, tile: int, shapes: Array, fields: int
) -> tuple[int, tuple[int, int], tuple[int, int]]:
    """Decode a tile's row boxes into `shapes`, and its column boxes from position `_ROWS` on.

    Return the tile's image, its first (row, column), and its number of (rows, columns).
    """
    counts = sets[0].shape[1], sets[1].shape[1]
    rest, column = divmod(tile, (counts[1] + _COLUMNS - 1) // _COLUMNS)
    image, row = divmod(rest, (counts[0] + _ROWS - 1) // _ROWS)
    corner = row * _ROWS, column * _COLUMNS
    size = minimum(counts[0] - corner[0], _ROWS), minimum(counts[1] - corner[1], _COLUMNS)
    for side in range(2):
        boxes = sets[side]
        for position in range(0, size[side], LANES):
            indices = minimum(lane_numbers(LANES) + position, size[side] - 1) + corner[side]
            offsets = indices * boxes.strides[1] + image * boxes.strides[0]
            shape = reader_for(fields)(boxes, offsets, box_format)
            store_fields(shapes, ((side * _ROWS + position) // LANES, 0, 0), shape)
    return image, corner, size


@kernel
def _every_pair(
    first: Input,
    second: Input,
    comparison: Comparison,
    out: Output,
    fields: Static,
    is_penalised: Static,
    start: int,
    stop: int,
) -> None:
    """Fill tiles [start, stop). `is_penalised` is for the generalised, distance or complete IoU."""
    shapes = local_array(zero_of(first), (_BLOCKS, fields, LANES))
    angles = local_array(zero_of(first), (_BOXES,))
    image_step, row_step, column_step = out.strides
    for tile in range(start, stop):
        image, corner, size = _read_tile((first, second), comparison.format, tile, shapes, fields)
        for side in range(2 if is_penalised and comparison.metric == COMPLETE else 0):
            for position in range(side * _ROWS, side * _ROWS + size[side], LANES):
                boxes = load_fields(shapes, (position // LANES, 0, 0), BOX_FIELDS, LANES)
                store(angles, (position,), aspect_angle(boxes))
        for row in range(size[0]):
            row_box = splat_fields(shapes, (row // LANES, 0, row % LANES), fields, LANES)
            at = image * image_step + (corner[0] + row) * row_step + corner[1] * column_step
            for block in range((size[1] + LANES - 1) // LANES):
                seconds = load_fields(shapes, (_ROWS // LANES + block, 0, 0), fields, LANES)
                if is_penalised:
                    column_angles = load(angles, (_ROWS + block * LANES,), LANES)
                    angle_difference = column_angles - load_scalar(angles, (row,))
                    overlaps = penalised_iou(row_box, seconds, angle_difference, comparison)
                else:
                    overlaps = overlap(
                        row_box, seconds, comparison.metric, zero_of(first), _EVERY_LANE
                    )
                _write_overlaps(
                    out, at + block * LANES * column_step, size[1] - block * LANES, overlaps
                )


@kernel
def _intersecting_pairs(
    first: Input,
    second: Input,
    comparison: Comparison,
    out: Output,
    fields: Static,
    start: int,
    stop: int,
) -> None:
    """Fill tiles [start, stop) for rotated boxes.

    Most pairs are far apart and get 0. The pairs whose bounding boxes intersect are queued, and
    their exact overlaps are computed a full vector at a time.
    """
    zero = zero_of(first)
    shapes = local_array(zero, (_BLOCKS, fields, LANES))
    queue = local_array(0, (_QUEUE_SIZE,))  # each entry is row * _COLUMNS + column
    packed = local_array(zero, (2, fields, LANES))
    image_step, row_step, column_step = out.strides
    for tile in range(start, stop):
        image, corner, size = _read_tile((first, second), comparison.format, tile, shapes, fields)
        origin = image * image_step + corner[0] * row_step + corner[1] * column_step
        count = 0
        for row in range(size[0]):
            row_box = splat_fields(shapes, (row // LANES, 0, row % LANES), fields, LANES)
            for column in range(0, size[1], LANES):
                seconds = load_fields(shapes, ((_ROWS + column) // LANES, 0, 0), fields, LANES)
                intersecting = mask_bits(intersection(row_box, seconds) > 0)
                intersecting &= (1 << minimum(size[1] - column, LANES)) - 1
                overlaps = splat(zero, LANES)
                if count_bits(intersecting) >= LANES // 2:  # too many to be worth queueing
                    overlaps = overlap(row_box, seconds, comparison.metric, zero, intersecting)
                    intersecting = 0
                at = origin + row * row_step + column * column_step
                _write_overlaps(out, at, size[1] - column, overlaps)
                while intersecting:
                    store(queue, (count,), row * _COLUMNS + column + lowest_bit(intersecting))
                    count += 1
                    intersecting &= intersecting - 1
            while count >= LANES or (count and row == size[0] - 1):
                lanes = minimum(count, LANES)
                count -= lanes
                pairs = read_indices(queue[: count + lanes], count, LANES)
                rows, columns = pairs >> _COLUMN_BITS, pairs & (_COLUMNS - 1)
                for side, boxes in enumerate((rows, columns + _ROWS)):
                    offsets = ((boxes & -LANES) * fields + (boxes & (LANES - 1))) * shapes.itemsize
                    for field in range(fields):
                        store(packed, (side, field, 0), gather(shapes, (0, field, 0), offsets, 1))
                firsts = load_fields(packed, (0, 0, 0), fields, LANES)
                seconds = load_fields(packed, (1, 0, 0), fields, LANES)
                overlaps = overlap(firsts, seconds, comparison.metric, zero, _EVERY_LANE)
                scatter(
                    out,
                    origin,
                    rows * row_step + columns * column_step,
                    cast(overlaps, zero_of(out)),
                )
