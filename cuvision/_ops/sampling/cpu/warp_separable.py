"""`warp` by matrices that only scale and shift, as a letterbox's do.

Every row then has the same x taps, so they are placed once per image. The results are bit for bit
those of the general path in ``resampling.py``.
"""

from typing import NamedTuple

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.dtypes import INDEX, Array
from cuvision._cpu.jit import DenseOutput, Input, Output, Static, inline, kernel
from cuvision._cpu.simd.memory import load_scalar, local_array, prefetch, store, zero_of
from cuvision._cpu.simd.vectors import cast, fma, lane_numbers, mask_bits, maximum, splat
from cuvision._cpu.threads import parallel_for
from cuvision._ops.sampling.cpu.grids import SamplingGeometry, tile_offset, write_locations
from cuvision._ops.sampling.cpu.location_taps import (
    TransformTable,
    interior_sampler_for,
    scale_and_offset,
    store_fill,
    sum_at_edges,
)
from cuvision._ops.sampling.cpu.taps import (
    LOCATIONS,
    SIZE,
    TapTables,
    all_taps_outside,
    is_interior,
    lowest_address,
    place_taps,
    position_of,
)
from cuvision._ops.sampling.modes import ZEROS, Sampling
from cuvision._ops.sampling.pixel_transform import FILL

_MIN_ROWS = 8  # fewer rows do not repay the separate pass that places the x taps
_MAX_COLUMNS = 1 << 14  # so that the tap tables stay in cache

# Zones say where a vector's taps lie. A vector's zone is the larger of its y zone and its x zone.
_INSIDE, _AT_EDGE, _OUTSIDE = range(3)
_ALL_LANES = (1 << LOCATIONS) - 1


class RowTaps(NamedTuple):
    """A task's scratch memory for the taps of one whole row of the result."""

    offsets: DenseOutput  # [axis, tap, column]
    weights: DenseOutput  # [axis, tap, column]
    zones: DenseOutput  # along x, for each vector of columns


def is_separable(matrices: Array, out: Array) -> bool:
    """Whether this path applies. The [N, 9] `matrices` map the result to the images."""
    if out.shape[2] < _MIN_ROWS or out.shape[3] > _MAX_COLUMNS:
        return False
    distinct = matrices if matrices.strides[0] else matrices[:1]
    return all(
        (b, d, g, h, i) == (0, 0, 0, 0, 1) and abs(a) + abs(c) + abs(e) + abs(f) < 1e18
        for a, b, c, d, e, f, g, h, i in distinct.tolist()
    )


def warp_separable(
    images: Array,
    geometry: SamplingGeometry,
    transform: TransformTable,
    out: Array,
    group: int,
    load_kind: int,
    cost: float,
) -> None:
    vectors, taps = -(-out.shape[3] // LOCATIONS), geometry.sampling.taps

    def work(start: int, stop: int) -> None:
        shape = 2, taps, vectors * LOCATIONS
        scratch = RowTaps(
            aligned_empty(shape, geometry.axes.dtype),
            aligned_empty(shape, transform.values.dtype),
            np.empty(vectors, INDEX),
        )
        _sample_rows(images, geometry, transform, scratch, out, taps, group, load_kind, start, stop)

    parallel_for(work, 0, len(out) * out.shape[2], cost)


@inline
def _place(
    matrix: Array, first: int, axes: Array, sampling: Sampling, tables: TapTables,
    at: tuple[int, int], taps: int,
) -> tuple[int, int]:  # fmt: skip
    """Place the taps of a vector of columns or rows that starts at `first`.

    `at` is the (axis, first location) in `tables`. Return two masks with a bit per lane: the
    interior lanes, and the lanes wholly in the fill.
    """
    axis, size = at[0], load_scalar(axes, (at[0], SIZE))
    numbers = cast(lane_numbers(LOCATIONS) + first, zero_of(matrix))
    coordinates = fma(
        numbers, load_scalar(matrix, (4 * axis,)), load_scalar(matrix, (2 + 3 * axis,))
    )
    position = position_of(coordinates, size, sampling, taps)
    place_taps(position, axes, sampling, tables, at, taps)
    outside = mask_bits(all_taps_outside(position, size, taps)) if sampling.padding == ZEROS else 0
    return mask_bits(is_interior(position, axes, axis, taps)), outside


@inline
def _zone_of(placed: tuple[int, int], lanes: int) -> int:
    """The zone of the lanes in the mask `lanes`, from the two masks that `_place` returned."""
    inside, outside = placed
    return (
        _INSIDE if inside & lanes == lanes else _OUTSIDE if outside & lanes == lanes else _AT_EDGE
    )


@kernel
def _sample_rows(
    images: Input,
    geometry: SamplingGeometry,
    transform_table: TransformTable,
    scratch: RowTaps,
    out: Output,
    taps: Static,
    group: Static,
    load_kind: Static,
    start: int,
    stop: int,
) -> None:
    """Sample rows [start, stop), numbered across the batch, `group` channels at a time."""
    matrices, axes, sampling = geometry
    transform, has_transform = transform_table
    offsets, weights, zones = scratch
    zero, tables = zero_of(images), (offsets, weights)
    y_offsets = local_array(zero_of(axes), (2, taps, LOCATIONS))
    y_weights = local_array(zero, (2, taps, LOCATIONS))
    fills, results = local_array(zero, (group,)), local_array(zero, (group, LOCATIONS))
    _, channels, rows, columns = out.shape
    for batch_row in range(start, stop):
        image, row = divmod(batch_row, rows)
        for at in range(0, columns if batch_row == start or row == 0 else 0, LOCATIONS):
            placed = _place(matrices[image], at, axes, sampling, tables, (0, at), taps)
            store(zones, (at // LOCATIONS,), _zone_of(placed, _ALL_LANES))
        # Lane 0 is this row, and lane 1 is the next, for prefetching.
        placed = _place(matrices[image], row, axes, sampling, (y_offsets, y_weights), (1, 0), taps)
        row_zone = _zone_of(placed, 1)
        top, next_top = load_scalar(y_offsets, (1, 0, 0)), load_scalar(y_offsets, (1, 0, 1))
        for channel in range(0, channels, group):
            origin = image * images.strides[0] + channel * images.strides[1]
            origin += lowest_address(axes, 2)
            write = tile_offset(out, (image, row, 0, columns), channel)
            for member in range(group):
                store(fills, (member,), load_scalar(transform, (FILL, channel + member)))
            if row_zone == _OUTSIDE:
                store_fill(fills, results, group)
                scale_and_offset(results, transform, channel, group if has_transform else 0)
                for at in range(0, columns, LOCATIONS):
                    write_locations(results, columns - at, out, write + at * out.strides[3], group)
                continue
            for at in range(0, columns, LOCATIONS):
                zone = maximum(load_scalar(zones, (at // LOCATIONS,)), row_zone)
                for tap in range(taps if zone != _OUTSIDE else 0):
                    weight = load_scalar(y_weights, (1, tap, 0))
                    store(weights, (1, tap, at), splat(weight, LOCATIONS))
                if zone == _INSIDE:
                    ahead = origin + next_top + load_scalar(offsets, (0, 0, at))
                    for tap in range(taps):
                        prefetch(images, ahead + tap * images.strides[2])
                    interior_sampler_for(load_kind)(
                        (images, origin + top), tables, at, results, group, 2, taps, load_kind
                    )
                elif zone == _AT_EDGE:
                    for tap in range(taps):
                        offset = load_scalar(y_offsets, (1, tap, 0))
                        store(offsets, (1, tap, at), splat(offset, LOCATIONS))
                    sum_at_edges((images, origin), tables, at, fills, results, 2, taps)
                else:
                    store_fill(fills, results, group)
                scale_and_offset(results, transform, channel, group if has_transform else 0)
                write_locations(results, columns - at, out, write + at * out.strides[3], group)
