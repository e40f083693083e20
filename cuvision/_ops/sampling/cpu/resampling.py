"""The forward of `grid_sample` and `warp`: place a tile's taps, then apply them to each channel.

Vectors run along the channels if there are many channels that are adjacent in memory, or if the
images are worth transposing to channels-last. Otherwise vectors run along neighbouring locations.
"""

import functools
import math
from typing import NamedTuple

import numpy as np

from cuvision._core.allocation import CACHE_LINE
from cuvision._core.batch_views import merge_axes
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._cpu.channel_vectors import (
    TILE,
    channel_load_kind,
    is_worth_transposing,
    run_on_nhwc_slabs,
    write_tile,
)
from cuvision._cpu.jit import Input, Output, Static, inline, kernel
from cuvision._cpu.simd.memory import (
    load,
    load_first,
    load_scalar,
    local_array,
    prefetch,
    store,
    zero_of,
)
from cuvision._cpu.simd.vectors import fma, minimum
from cuvision._cpu.threads import parallel_for
from cuvision._ops.sampling.cpu.channel_taps import sum_taps
from cuvision._ops.sampling.cpu.grids import (
    LOOKAHEAD_SPACING,
    MATRICES,
    SamplingGeometry,
    Tile,
    place_tile,
    prefetch_lookahead,
    read_tile_points,
    tile_at,
    tile_offset,
    tiles_per_image,
    write_locations,
)
from cuvision._ops.sampling.cpu.location_taps import (
    FEW_CHANNELS,
    ROWS,
    Planes,
    TransformTable,
    choose_loads,
    interior_sampler_for,
    scale_and_offset,
    store_fill,
    sum_at_edges,
)
from cuvision._ops.sampling.cpu.taps import (
    LOCATIONS,
    TapTables,
    describe_axes,
    inside_weight,
    lowest_address,
)
from cuvision._ops.sampling.cpu.warp_separable import is_separable, warp_separable
from cuvision._ops.sampling.modes import Sampling
from cuvision._ops.sampling.pixel_transform import (
    FILL,
    IDENTITY,
    OFFSET,
    SCALE,
    PixelTransform,
    host_table,
)

_VECTORS_PER_TILE = TILE // LOCATIONS


class ImageSlab(NamedTuple):
    """Consecutive images of the batch, with some or all of their channels."""

    images: Input
    first_image: int


def resample(
    images: Array,
    source: Array,
    source_kind: int,
    sampling: Sampling,
    transform: PixelTransform,
    out: Array,
) -> None:
    """Fill [N, C, rows, columns] `out`. `images` and `source` must have the same batch size.

    `source_kind` says whether `source` is a `GRID` or `MATRICES`.
    """
    (batch, channels), size = images.shape[:2], images.shape[2:]
    dims, taps, tiles = len(size), sampling.taps, tiles_per_image(out)
    table = host_table(transform, channels, compute_dtype_for(images.dtype))
    has_transform = transform is not IDENTITY
    reads = out.shape[2] * out.shape[3] * taps**dims
    cost = batch * reads * (0.15 * channels + 0.5)

    def by_channels(slab: Array, first_image: int, chosen: slice, start: int, stop: int) -> None:
        slab = slab.reshape(*slab.shape[:2], *size)
        _sample_channels(
            ImageSlab(slab, first_image),
            SamplingGeometry(source, describe_axes(size, slab.strides[2:]), sampling),
            TransformTable(np.ascontiguousarray(table[:, chosen]), has_transform),
            out[:, chosen], source_kind, dims, taps, *channel_load_kind(slab), start, stop,
        )  # fmt: skip

    is_few = channels <= FEW_CHANNELS
    if is_worth_transposing(images, reads / math.prod(size)):
        rows = images if dims == 2 else merge_axes(images, 2)
        if rows is not None:
            run_on_nhwc_slabs(rows, range(0, (batch + 1) * tiles, tiles), cost, by_channels)
            return
    if not is_few and (out.strides[3] != out.itemsize or images.strides[1] == images.itemsize):
        parallel_for(functools.partial(by_channels, images, 0, slice(None)), 0, batch * tiles, cost)
        return

    load_kind, overread = choose_loads(images, taps)
    geometry = SamplingGeometry(source, describe_axes(size, images.strides[2:], overread), sampling)
    group = channels if load_kind != ROWS or out.strides[3] != out.itemsize else 1
    arguments = images, geometry, TransformTable(table, has_transform), out
    if source_kind == MATRICES and is_separable(source, out):
        warp_separable(*arguments, group, load_kind, cost / 2)
        return
    work = functools.partial(
        _sample_locations, *arguments, source_kind, dims, taps, group, load_kind
    )
    parallel_for(work, 0, batch * tiles, cost)


@inline
def _transform_channels(
    results: Array,
    outside: Array,
    transform: Array,
    channel: int,
    size: tuple[int, int],
    lanes: int,
) -> None:
    """Set [location, lane] `results` to ``(sample + fill * outside) * scale + offset``.

    `outside` is each location's weight outside the image, and `size` is (locations, channels).
    """
    locations, count = size
    fill = load_first(transform, (FILL, channel), count, lanes)
    scale = load_first(transform, (SCALE, channel), count, lanes)
    offset = load_first(transform, (OFFSET, channel), count, lanes)
    for location in range(locations):
        total, weight = load(results, (location, 0), lanes), load_scalar(outside, (location,))
        if weight != 0:  # skipped at 0, because a NaN fill times 0 is NaN
            total = fma(fill, weight, total)
        store(results, (location, 0), fma(total, scale, offset))


@kernel
def _sample_channels(
    slab: ImageSlab,
    geometry: SamplingGeometry,
    transform_table: TransformTable,
    out: Output,
    source_kind: Static,
    dims: Static,
    taps: Static,
    lanes: Static,
    form: Static,
    start: int,
    stop: int,
) -> None:
    """Sample tiles [start, stop), with vectors along the channels."""
    images, first_image = slab
    source, axes, sampling = geometry
    transform, has_transform = transform_table
    zero, index = zero_of(images), zero_of(axes)
    tables = local_array(index, (3, taps, TILE)), local_array(zero, (3, taps, TILE))
    points, lookahead = local_array(zero, (3, TILE)), local_array(index, (LOCATIONS,))
    outside, results = local_array(zero, (TILE,)), local_array(zero, (TILE, lanes))
    _, channels, rows, columns = out.shape
    image_step, channel_step, column_step = images.strides[0], images.strides[1], images.strides[-1]
    for number in range(start, stop):
        tile = image, _, _, length = tile_at(number, rows, columns)
        read_tile_points(source, tile, rows, axes, sampling, points, lookahead, source_kind, dims)
        place_tile(points, length, axes, sampling, tables, dims, taps, False)
        for at in range(0, length if has_transform else 0, LOCATIONS):
            store(outside, (at,), 1 - inside_weight(tables, at, dims, taps))

        for channel in range(0, channels, lanes):
            count = minimum(channels - channel, lanes)
            origin = (image - first_image) * image_step + channel * channel_step
            origin += lowest_address(axes, dims)
            pixels = images, origin, (count, channel_step)
            for location in range(length):
                if location % (LOOKAHEAD_SPACING // 2) == 0:
                    ahead = load_scalar(lookahead, (location // LOOKAHEAD_SPACING,))
                    prefetch(images, origin + ahead + location % LOOKAHEAD_SPACING * column_step)
                total = sum_taps(pixels, tables, location, dims, taps, lanes, form)
                store(results, (location, 0), total)
            if has_transform:
                _transform_channels(results, outside, transform, channel, (length, count), lanes)
            write_tile(results, (length, count), out, tile_offset(out, tile, channel), lanes)


@inline
def _sum_tile(
    source: Planes,
    placed: tuple[TapTables, int, int, Array],
    length: int,
    fills: Array,
    results: Array,
    group: int,
    dims: int,
    taps: int,
    load_kind: int,
) -> None:
    """Sample `group` channels of a tile into [vector, channel, LOCATIONS] `results`.

    `placed` is the tap tables, the two masks from `place_tile`, and the lookahead offsets.
    """
    images, origin = source
    tables, edge_mask, fill_mask, lookahead = placed
    # Cache lines to prefetch at each lookahead offset: one per plane, or for interleaved channels,
    # enough to reach the next offset.
    lines = (
        group
        if load_kind == ROWS
        else (LOOKAHEAD_SPACING * group * images.itemsize - 1) // CACHE_LINE + 1
    )
    line_step = images.strides[1] if load_kind == ROWS else CACHE_LINE
    for at in range(0, length, LOCATIONS):
        vector = at // LOCATIONS
        samples = results[vector]
        if fill_mask >> vector & 1:
            store_fill(fills, samples, group)
            continue
        for line in range(lines):
            prefetch_lookahead(images, origin + line * line_step, lookahead, at)
        if edge_mask >> vector & 1:
            sum_at_edges(source, tables, at, fills, samples, dims, taps)
        else:
            interior_sampler_for(load_kind)(
                source, tables, at, samples, group, dims, taps, load_kind
            )


@inline
def _transform_and_write(
    results: Array,
    transform: Array,
    has_transform: bool,
    channel: int,
    tile: Tile,
    out: Array,
    group: int,
) -> None:
    """Scale and offset `_sum_tile`'s results, and write them to `out` from `channel` on."""
    start, step, length = tile_offset(out, tile, channel), out.strides[3], tile[3]
    line_step = out.strides[1] if step == out.itemsize else CACHE_LINE
    for at in range(0, length, LOCATIONS):
        samples = results[at // LOCATIONS]
        for member in range(group):
            prefetch(out, start + (at + TILE) * step + member * line_step)
        scale_and_offset(samples, transform, channel, group if has_transform else 0)
        write_locations(samples, length - at, out, start + at * step, group)


@kernel
def _sample_locations(
    images: Input,
    geometry: SamplingGeometry,
    transform_table: TransformTable,
    out: Output,
    source_kind: Static,
    dims: Static,
    taps: Static,
    group: Static,
    load_kind: Static,
    start: int,
    stop: int,
) -> None:
    """Sample tiles [start, stop), with vectors along the locations, `group` channels at a time."""
    source, axes, sampling = geometry
    transform, has_transform = transform_table
    zero, index = zero_of(images), zero_of(axes)
    tables = local_array(index, (3, taps, TILE)), local_array(zero, (3, taps, TILE))
    points, lookahead = local_array(zero, (3, TILE)), local_array(index, (LOCATIONS,))
    fills = local_array(zero, (group,))
    results = local_array(zero, (_VECTORS_PER_TILE, group, LOCATIONS))
    _, channels, rows, columns = out.shape
    for number in range(start, stop):
        tile = image, _, _, length = tile_at(number, rows, columns)
        read_tile_points(source, tile, rows, axes, sampling, points, lookahead, source_kind, dims)
        edge_mask, fill_mask = place_tile(points, length, axes, sampling, tables, dims, taps, True)
        for channel in range(0, channels, group):
            origin = image * images.strides[0] + channel * images.strides[1]
            origin += lowest_address(axes, dims)
            for member in range(group):
                store(fills, (member,), load_scalar(transform, (FILL, channel + member)))
            placed = tables, edge_mask, fill_mask, lookahead
            _sum_tile(
                (images, origin), placed, length, fills, results, group, dims, taps, load_kind
            )
            _transform_and_write(results, transform, has_transform, channel, tile, out, group)
