"""The forward of `grid_sample` and `warp`: place a tile's taps, then run the channels over them.

Vectors hold channels where there are many and they are, or are worth making, adjacent in memory.
Otherwise they hold neighbouring locations.
"""

import functools
import math

from cuvision._core.allocation import CACHE_LINE
from cuvision._core.batches import joined
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.sampling import Sampling
from cuvision._core.tones import FILL, OFFSET, PLAIN, SCALE, Tones, host_table
from cuvision._cpu.channel_taps import sum_taps
from cuvision._cpu.channels import TILE, is_worth_regrouping, run_regrouped, vector_form, write_tile
from cuvision._cpu.grids import (
    MATRICES,
    PROBE_SPACING,
    Tile,
    place_tile,
    prefetch_probes,
    read_tile_points,
    start_of,
    tile_at,
    tiles_in,
    write_locations,
)
from cuvision._cpu.jit import DenseInput, Input, Output, Static, inline, kernel
from cuvision._cpu.location_taps import (
    FEW_CHANNELS,
    ROWS,
    Planes,
    apply_tones,
    choose_loads,
    fill_blank,
    sum_at_edges,
    summer_for,
)
from cuvision._cpu.memory import load, load_first, local_array, peek, prefetch, store, zero_of
from cuvision._cpu.resizing import is_resizing, resize
from cuvision._cpu.simd import fma, minimum
from cuvision._cpu.taps import LOCATIONS, Tables, describe_axes, inside_share, lowest_address
from cuvision._cpu.threads import spread

_VECTORS = TILE // LOCATIONS


def resample(
    images: Array, source: Array, kind: int, sampling: Sampling, tones: Tones, out: Array
) -> None:
    """Fill [N, C, rows, columns] `out`. `source`, of that `kind`, and `images` have its batch."""
    (batch, channels), size = images.shape[:2], images.shape[2:]
    dims, taps, tiles = len(size), sampling.taps, tiles_in(out)
    table = host_table(tones, channels, compute_dtype(images.dtype))
    reads = out.shape[2] * out.shape[3] * taps**dims
    cost = batch * reads * (0.15 * channels + 0.5)

    def by_channels(slab: Array, first_image: int, chosen: slice, start: int, stop: int) -> None:
        slab = slab.reshape(*slab.shape[:2], *size)
        _sample_channels(
            slab, first_image, source, describe_axes(size, slab.strides[2:]), sampling,
            table[:, chosen], tones is not PLAIN, start, stop, out[:, chosen],
            kind, dims, taps, *vector_form(slab),
        )  # fmt: skip

    is_few = channels <= FEW_CHANNELS
    if is_worth_regrouping(images, reads / math.prod(size)):
        rows = images if dims == 2 else joined(images, 2)
        if rows is not None:
            run_regrouped(rows, range(0, (batch + 1) * tiles, tiles), cost, by_channels)
            return
    if not is_few and (out.strides[3] != out.itemsize or images.strides[1] == images.itemsize):
        spread(functools.partial(by_channels, images, 0, slice(None)), 0, batch * tiles, cost)
        return

    form, spare = choose_loads(images, taps)
    axes = describe_axes(size, images.strides[2:], spare)
    group = channels if form != ROWS or out.strides[3] != out.itemsize else 1
    arguments = images, source, axes, sampling, table, tones is not PLAIN, out
    if kind == MATRICES and is_resizing(source, out):
        resize(*arguments, group, form, cost / 2)
        return
    work = functools.partial(_sample_locations, *arguments, kind, dims, taps, group, form)
    spread(work, 0, batch * tiles, cost)


@inline
def _tone_channels(
    results: Array, outside: Array, tones: Array, channel: int, size: tuple[int, int], lanes: int
) -> None:
    """Fill, scale and offset the first (locations, channels) of `results`."""
    locations, count = size
    fill = load_first(tones, (FILL, channel), count, lanes)
    scale = load_first(tones, (SCALE, channel), count, lanes)
    offset = load_first(tones, (OFFSET, channel), count, lanes)
    for location in range(locations):
        total, share = load(results, (location, 0), lanes), peek(outside, (location,))
        if share != 0:  # the fill may be NaN
            total = fma(fill, share, total)
        store(results, (location, 0), fma(total, scale, offset))


@kernel
def _sample_channels(
    images: Input,
    first_image: int,
    source: Input,
    axes: DenseInput,
    sampling: Sampling,
    tones: Input,
    is_toned: bool,
    start: int,
    stop: int,
    out: Output,
    kind: Static,
    dims: Static,
    taps: Static,
    lanes: Static,
    form: Static,
) -> None:
    """Sample tiles [start, stop) from `images`, a slab that starts at `first_image`."""
    zero, index = zero_of(images), zero_of(axes)
    tables = local_array(index, (3, taps, TILE)), local_array(zero, (3, taps, TILE))
    points, probes = local_array(zero, (3, TILE)), local_array(index, (LOCATIONS,))
    outside, results = local_array(zero, (TILE,)), local_array(zero, (TILE, lanes))
    _, channels, rows, columns = out.shape
    image_step, channel_step, column_step = images.strides[0], images.strides[1], images.strides[-1]
    for number in range(start, stop):
        tile = image, _, _, length = tile_at(number, rows, columns)
        read_tile_points(source, tile, rows, axes, sampling, points, probes, kind, dims)
        place_tile(points, length, axes, sampling, tables, dims, taps, False)
        for at in range(0, length if is_toned else 0, LOCATIONS):
            store(outside, (at,), 1 - inside_share(tables, at, dims, taps))

        for channel in range(0, channels, lanes):
            count = minimum(channels - channel, lanes)
            origin = (image - first_image) * image_step + channel * channel_step
            origin += lowest_address(axes, dims)
            pixels = images, origin, (count, channel_step)
            for location in range(length):
                if location % (PROBE_SPACING // 2) == 0:
                    probe = peek(probes, (location // PROBE_SPACING,))
                    prefetch(images, origin + probe + location % PROBE_SPACING * column_step)
                total = sum_taps(pixels, tables, location, dims, taps, lanes, form)
                store(results, (location, 0), total)
            if is_toned:
                _tone_channels(results, outside, tones, channel, (length, count), lanes)
            write_tile(results, (length, count), out, start_of(out, tile, channel), lanes)


@inline
def _sum_tile(
    source: Planes,
    placed: tuple[Tables, int, int, Array],
    length: int,
    fills: Array,
    results: Array,
    group: int,
    dims: int,
    taps: int,
    form: int,
) -> None:
    """A tile's samples into [vector, channel, LOCATIONS] `results`."""
    images, origin = source
    tables, edges, blanks, probes = placed
    # Each channel has its own lines to fetch, unless the pixels between two probes share fewer.
    lines = (
        group if form == ROWS else (PROBE_SPACING * group * images.itemsize - 1) // CACHE_LINE + 1
    )
    line_step = images.strides[1] if form == ROWS else CACHE_LINE
    for at in range(0, length, LOCATIONS):
        vector = at // LOCATIONS
        own = results[vector]
        if blanks >> vector & 1:
            fill_blank(fills, own, group)
            continue
        for line in range(lines):
            prefetch_probes(images, origin + line * line_step, probes, at)
        if edges >> vector & 1:
            sum_at_edges(source, tables, at, fills, own, dims, taps)
        else:
            summer_for(form)(source, tables, at, own, group, dims, taps, form)


@inline
def _write_toned(
    results: Array, tones: Array, is_toned: bool, channel: int, tile: Tile, out: Array, group: int
) -> None:
    """Scale and offset what `_sum_tile` gave for the channels from `channel` on, and write it."""
    start, step, length = start_of(out, tile, channel), out.strides[3], tile[3]
    line_step = out.strides[1] if step == out.itemsize else CACHE_LINE
    for at in range(0, length, LOCATIONS):
        own = results[at // LOCATIONS]
        for member in range(group):
            prefetch(out, start + (at + TILE) * step + member * line_step)
        apply_tones(own, tones, channel, group if is_toned else 0)
        write_locations(own, length - at, out, start + at * step, group)


@kernel
def _sample_locations(
    images: Input,
    source: Input,
    axes: DenseInput,
    sampling: Sampling,
    tones: DenseInput,
    is_toned: bool,
    out: Output,
    kind: Static,
    dims: Static,
    taps: Static,
    group: Static,
    form: Static,
    start: int,
    stop: int,
) -> None:
    """Sample tiles [start, stop), a `group` of channels at a time."""
    zero, index = zero_of(images), zero_of(axes)
    tables = local_array(index, (3, taps, TILE)), local_array(zero, (3, taps, TILE))
    points, probes = local_array(zero, (3, TILE)), local_array(index, (LOCATIONS,))
    fills, results = local_array(zero, (group,)), local_array(zero, (_VECTORS, group, LOCATIONS))
    _, channels, rows, columns = out.shape
    for number in range(start, stop):
        tile = image, _, _, length = tile_at(number, rows, columns)
        read_tile_points(source, tile, rows, axes, sampling, points, probes, kind, dims)
        edges, blanks = place_tile(points, length, axes, sampling, tables, dims, taps, True)
        for channel in range(0, channels, group):
            origin = image * images.strides[0] + channel * images.strides[1]
            origin += lowest_address(axes, dims)
            for member in range(group):
                store(fills, (member,), peek(tones, (FILL, channel + member)))
            placed = tables, edges, blanks, probes
            _sum_tile((images, origin), placed, length, fills, results, group, dims, taps, form)
            _write_toned(results, tones, is_toned, channel, tile, out, group)
