"""`warp` by matrices that only scale and shift, as a letterbox's do.

All rows then have the same taps across, so those are placed once. The bits are `resampling`'s.
"""

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.dtypes import INDEX, Array
from cuvision._core.sampling import ZEROS, Sampling
from cuvision._core.tones import FILL
from cuvision._cpu.grids import start_of, write_locations
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, Static, inline, kernel
from cuvision._cpu.location_taps import apply_tones, fill_blank, sum_at_edges, summer_for
from cuvision._cpu.memory import local_array, peek, prefetch, store, zero_of
from cuvision._cpu.simd import cast, fma, lane_numbers, mask_bits, maximum, splat
from cuvision._cpu.taps import (
    LOCATIONS,
    SIZE,
    Tables,
    is_beyond,
    is_clear,
    lowest_address,
    place_taps,
    position_of,
)
from cuvision._cpu.threads import spread

_LEAST_ROWS = 8  # to repay placing the columns apart
_MOST_COLUMNS = 1 << 14  # whose tables stay in cache

# Where a vector's taps lie. Of a row's and its columns', the greater holds.
_INSIDE, _AT_EDGE, _OUTSIDE = range(3)
_ALL_LANES = (1 << LOCATIONS) - 1


def is_resizing(matrices: Array, out: Array) -> bool:
    """For [N, 9] matrices that lead from the result to the images."""
    if out.shape[2] < _LEAST_ROWS or out.shape[3] > _MOST_COLUMNS:
        return False
    return all(
        (b, d, g, h, i) == (0, 0, 0, 0, 1) and abs(a) + abs(c) + abs(e) + abs(f) < 1e18
        for a, b, c, d, e, f, g, h, i in matrices[
            : len(matrices) if matrices.strides[0] else 1
        ].tolist()
    )


def resize(
    images: Array, matrices: Array, axes: Array, sampling: Sampling, tones: Array, is_toned: bool,
    out: Array, group: int, form: int, cost: float,
) -> None:  # fmt: skip
    vectors = -(-out.shape[3] // LOCATIONS)

    def work(start: int, stop: int) -> None:
        shape = 2, sampling.taps, vectors * LOCATIONS
        scratch = (
            aligned_empty(shape, axes.dtype),
            aligned_empty(shape, tones.dtype),
            np.empty(vectors, INDEX),
        )
        _resize_rows(
            images, matrices, axes, sampling, tones, is_toned, *scratch, out, sampling.taps, group,
            form, start, stop,
        )  # fmt: skip

    spread(work, 0, len(out) * out.shape[2], cost)


@inline
def _place(
    matrix: Array, first: int, axes: Array, sampling: Sampling, tables: Tables, at: tuple[int, int],
    taps: int,
) -> tuple[int, int]:  # fmt: skip
    """A vector of columns or rows from `first` on. Give bits for those inside and those outside."""
    axis, size = at[0], peek(axes, (at[0], SIZE))
    numbers = cast(lane_numbers(LOCATIONS) + first, zero_of(matrix))
    coordinates = fma(numbers, peek(matrix, (4 * axis,)), peek(matrix, (2 + 3 * axis,)))
    position = position_of(coordinates, size, sampling, taps)
    place_taps(position, axes, sampling, tables, at, taps)
    outside = mask_bits(is_beyond(position, size, taps)) if sampling.padding == ZEROS else 0
    return mask_bits(is_clear(position, axes, axis, taps)), outside


@inline
def _kind_of(placed: tuple[int, int], lanes: int) -> int:
    inside, outside = placed
    return (
        _INSIDE if inside & lanes == lanes else _OUTSIDE if outside & lanes == lanes else _AT_EDGE
    )


@kernel
def _resize_rows(
    images: Input,
    matrices: Input,
    axes: DenseInput,
    sampling: Sampling,
    tones: DenseInput,
    is_toned: bool,
    offsets: DenseOutput,
    weights: DenseOutput,
    kinds: DenseOutput,
    out: Output,
    taps: Static,
    group: Static,
    form: Static,
    start: int,
    stop: int,
) -> None:
    """Rows [start, stop), counted through the batch, a `group` of channels at a time."""
    zero, tables = zero_of(images), (offsets, weights)
    down = local_array(zero_of(axes), (2, taps, LOCATIONS)), local_array(zero, (2, taps, LOCATIONS))
    fills, results = local_array(zero, (group,)), local_array(zero, (group, LOCATIONS))
    _, channels, rows, columns = out.shape
    for line in range(start, stop):
        image, row = divmod(line, rows)
        for at in range(0, columns if line == start or row == 0 else 0, LOCATIONS):
            placed = _place(matrices[image], at, axes, sampling, tables, (0, at), taps)
            store(kinds, (at // LOCATIONS,), _kind_of(placed, _ALL_LANES))
        row_kind = _kind_of(_place(matrices[image], row, axes, sampling, down, (1, 0), taps), 1)
        top, next_top = peek(down[0], (1, 0, 0)), peek(down[0], (1, 0, 1))
        for channel in range(0, channels, group):
            origin = image * images.strides[0] + channel * images.strides[1]
            origin += lowest_address(axes, 2)
            write = start_of(out, (image, row, 0, columns), channel)
            for member in range(group):
                store(fills, (member,), peek(tones, (FILL, channel + member)))
            if row_kind == _OUTSIDE:
                fill_blank(fills, results, group)
                apply_tones(results, tones, channel, group if is_toned else 0)
                for at in range(0, columns, LOCATIONS):
                    write_locations(results, columns - at, out, write + at * out.strides[3], group)
                continue
            for at in range(0, columns, LOCATIONS):
                kind = maximum(peek(kinds, (at // LOCATIONS,)), row_kind)
                for tap in range(taps if kind != _OUTSIDE else 0):
                    store(weights, (1, tap, at), splat(peek(down[1], (1, tap, 0)), LOCATIONS))
                if kind == _INSIDE:
                    ahead = origin + next_top + peek(offsets, (0, 0, at))
                    for tap in range(taps):
                        prefetch(images, ahead + tap * images.strides[2])
                    summer_for(form)(
                        (images, origin + top), tables, at, results, group, 2, taps, form
                    )
                elif kind == _AT_EDGE:
                    for tap in range(taps):
                        store(offsets, (1, tap, at), splat(peek(down[0], (1, tap, 0)), LOCATIONS))
                    sum_at_edges((images, origin), tables, at, fills, results, 2, taps)
                else:
                    fill_blank(fills, results, group)
                apply_tones(results, tones, channel, group if is_toned else 0)
                write_locations(results, columns - at, out, write + at * out.strides[3], group)
