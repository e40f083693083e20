"""Overlaps of boxes. Both sets are read onto the stack a tile at a time."""

import functools

from cuvision._core.boxes import COMPLETE, IOS, Comparison
from cuvision._core.dtypes import Array
from cuvision._cpu.boxes import BOX_FIELDS, intersection
from cuvision._cpu.channels import store_run
from cuvision._cpu.jit import Input, Output, Static, inline, kernel
from cuvision._cpu.memory import (
    gather,
    load,
    load_fields,
    local_array,
    peek,
    scatter,
    splat_fields,
    store,
    store_fields,
    zero_of,
)
from cuvision._cpu.penalised_iou import less_penalty, slant_of
from cuvision._cpu.shapes import FIELDS, LANES, overlap, reader_for
from cuvision._cpu.simd import (
    Vector,
    cast,
    count_bits,
    lane_numbers,
    lowest_bit,
    mask_bits,
    minimum,
    splat,
)
from cuvision._cpu.sorting import read_indices
from cuvision._cpu.threads import spread

_ROWS, _COLUMNS = 128, 512  # of a tile
_BOXES = _ROWS + _COLUMNS
_BLOCKS = _BOXES // LANES
_COLUMN_BITS = _COLUMNS.bit_length() - 1
_NEAR = _COLUMNS + LANES
_EVERY_LANE = -1


def box_iou(first: Array, second: Array, out: Array, comparison: Comparison) -> None:
    """From [B, N, K] and [B, M, K], fill `out`: [B, N, M], or [B, N] for paired boxes."""
    fields = FIELDS[comparison.format]
    cost = out.size * (0.5 if fields == BOX_FIELDS else 4)
    if out.ndim == 2:
        if len(out) > out.shape[1]:  # the longer axis takes the lanes
            first, second, out = first.swapaxes(0, 1), second.swapaxes(0, 1), out.T
        work = functools.partial(_paired, first, second, comparison, out, fields)
        spread(work, 0, out.shape[1], 10 * cost)
        return
    batch, rows, columns = out.shape
    # Where a row is too short to fill a vector, the other set's boxes take the lanes.
    if columns < LANES // 4 < rows:
        first, second, out, rows, columns = second, first, out.swapaxes(1, 2), columns, rows
    run, variant = (
        (_rotated, fields) if fields > BOX_FIELDS else (_upright, comparison.metric > IOS)
    )
    tiles = batch * -(-rows // _ROWS) * -(-columns // _COLUMNS)
    spread(functools.partial(run, first, second, comparison, out, variant), 0, tiles, cost)


@inline
def _write_run(out: Array, at: int, count: int, run: Vector) -> None:
    """Write `count` results along the last axis, from byte `at` on."""
    step, run = out.strides[-1], cast(run, zero_of(out))
    if step != out.itemsize:
        lanes = local_array(run, (LANES,))
        store(lanes, (0,), run)
        for lane in range(minimum(count, LANES)):
            store(out, at + lane * step, peek(lanes, (lane,)))
    else:
        store_run(out, at, count, run, LANES)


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
            ones = reader_for(fields)(first[image], indices * first.strides[1], comparison.format)
            others = reader_for(fields)(
                second[image], indices * second.strides[1], comparison.format
            )
            overlaps = overlap(ones, others, comparison.metric, zero_of(first), _EVERY_LANE)
            _write_run(out, image * out.strides[0] + index * out.strides[1], stop - index, overlaps)


@inline
def _read_tile(
    sets: tuple[Array, Array], box_format: int, tile: int, shapes: Array, fields: int
) -> tuple[int, tuple[int, int], tuple[int, int]]:
    """Fill `shapes` with a tile's rows and then its columns. Return its image, corner and size."""
    counts = sets[0].shape[1], sets[1].shape[1]
    rest, column = divmod(tile, (counts[1] + _COLUMNS - 1) // _COLUMNS)
    image, row = divmod(rest, (counts[0] + _ROWS - 1) // _ROWS)
    corner = row * _ROWS, column * _COLUMNS
    size = minimum(counts[0] - corner[0], _ROWS), minimum(counts[1] - corner[1], _COLUMNS)
    for side in range(2):
        boxes = sets[side]
        for place in range(0, size[side], LANES):
            indices = minimum(lane_numbers(LANES) + place, size[side] - 1) + corner[side]
            rows = indices * boxes.strides[1] + image * boxes.strides[0]
            shape = reader_for(fields)(boxes, rows, box_format)
            store_fields(shapes, ((side * _ROWS + place) // LANES, 0, 0), shape)
    return image, corner, size


@kernel
def _upright(
    first: Input,
    second: Input,
    comparison: Comparison,
    out: Output,
    is_penalised: Static,
    start: int,
    stop: int,
) -> None:
    """The generalised, distance and complete IoU are penalised."""
    shapes = local_array(zero_of(first), (_BLOCKS, BOX_FIELDS, LANES))
    slants = local_array(zero_of(first), (_BOXES,))
    image_step, row_step, column_step = out.strides
    for tile in range(start, stop):
        image, corner, size = _read_tile(
            (first, second), comparison.format, tile, shapes, BOX_FIELDS
        )
        for side in range(2 if is_penalised and comparison.metric == COMPLETE else 0):
            for place in range(side * _ROWS, side * _ROWS + size[side], LANES):
                boxes = load_fields(shapes, (place // LANES, 0, 0), BOX_FIELDS, LANES)
                store(slants, (place,), slant_of(boxes))
        for row in range(size[0]):
            one = splat_fields(shapes, (row // LANES, 0, row % LANES), BOX_FIELDS, LANES)
            at = image * image_step + (corner[0] + row) * row_step + corner[1] * column_step
            for block in range((size[1] + LANES - 1) // LANES):
                others = load_fields(shapes, (_ROWS // LANES + block, 0, 0), BOX_FIELDS, LANES)
                if is_penalised:
                    slant = load(slants, (_ROWS + block * LANES,), LANES) - peek(slants, (row,))
                    overlaps = less_penalty(one, others, slant, comparison)
                else:
                    overlaps = overlap(one, others, comparison.metric, zero_of(first), _EVERY_LANE)
                _write_run(out, at + block * LANES * column_step, size[1] - block * LANES, overlaps)


@kernel
def _rotated(
    first: Input,
    second: Input,
    comparison: Comparison,
    out: Output,
    fields: Static,
    start: int,
    stop: int,
) -> None:
    """As `_upright`, but first packs into vectors the pairs whose hulls meet."""
    zero = zero_of(first)
    shapes = local_array(zero, (_BLOCKS, fields, LANES))
    near = local_array(0, (_NEAR,))  # each is a row and a column
    pair = local_array(zero, (2, fields, LANES))
    image_step, row_step, column_step = out.strides
    for tile in range(start, stop):
        image, corner, size = _read_tile((first, second), comparison.format, tile, shapes, fields)
        origin = image * image_step + corner[0] * row_step + corner[1] * column_step
        count = 0
        for row in range(size[0]):
            one = splat_fields(shapes, (row // LANES, 0, row % LANES), fields, LANES)
            for column in range(0, size[1], LANES):
                others = load_fields(shapes, ((_ROWS + column) // LANES, 0, 0), fields, LANES)
                meeting = mask_bits(intersection(one, others) > 0)
                meeting &= (1 << minimum(size[1] - column, LANES)) - 1
                overlaps = splat(zero, LANES)
                if count_bits(meeting) >= LANES // 2:  # packing would cost more than it saves
                    overlaps, meeting = overlap(one, others, comparison.metric, zero, meeting), 0
                at = origin + row * row_step + column * column_step
                _write_run(out, at, size[1] - column, overlaps)
                while meeting:
                    store(near, (count,), row * _COLUMNS + column + lowest_bit(meeting))
                    count += 1
                    meeting &= meeting - 1
            while count >= LANES or (count and row == size[0] - 1):
                lanes = minimum(count, LANES)
                count -= lanes
                pairs = read_indices(near[: count + lanes], count, LANES)
                rows, columns = pairs >> _COLUMN_BITS, pairs & (_COLUMNS - 1)
                for side, boxes in enumerate((rows, columns + _ROWS)):
                    places = ((boxes & -LANES) * fields + (boxes & (LANES - 1))) * shapes.itemsize
                    for field in range(fields):
                        store(pair, (side, field, 0), gather(shapes, (0, field, 0), places, 1))
                ones = load_fields(pair, (0, 0, 0), fields, LANES)
                others = load_fields(pair, (1, 0, 0), fields, LANES)
                overlaps = overlap(ones, others, comparison.metric, zero, _EVERY_LANE)
                scatter(
                    out,
                    origin,
                    rows * row_step + columns * column_step,
                    cast(overlaps, zero_of(out)),
                )
