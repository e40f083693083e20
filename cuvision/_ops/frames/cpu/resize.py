"""Planning a resize: its table of crops, how each batch is read, and the threads' shares."""

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.dtypes import FLOAT64, Array, DType, compute_dtype_for, is_float
from cuvision._cpu.simd.any_dtype import AnyOutput, any_output
from cuvision._cpu.threads import parallel_for
from cuvision._ops.frames.cpu.long_windows import resize_pixels
from cuvision._ops.frames.cpu.passes import RUN_LANES, Finish
from cuvision._ops.frames.cpu.pixels import NV12_LANES, Source, source_of
from cuvision._ops.frames.cpu.tiles import (
    IMAGE,
    MAX_TILE_COLUMNS,
    RESULT,
    X1,
    X2,
    Crops,
    Scratch,
    Tiling,
    resize_tiles,
)
from cuvision._ops.frames.cpu.windows import LANES
from cuvision._ops.frames.filters import Filter, Placement
from cuvision._ops.frames.inputs import Frames
from cuvision._ops.regions.params import PADDING_IMAGE
from cuvision._ops.sampling.pixel_transform import PixelTransform, host_table

MAX_WINDOW = 8192  # longer windows have no tables of weights
_TILE_ELEMENTS = 1536  # in a tile's line, unless its windows are long
_MAX_LINE_ELEMENTS = 1 << 15
_MAX_GAP = 4  # pixel steps up to this many elements are short enough to read as runs
_WEIGHT_ROWS = 1024


class _Job(NamedTuple):
    work: Callable[[int, int], None]
    units: int
    cost: float


def resize(
    frames: Frames,
    boxes: Array | None,
    placements: list[Placement],
    filter: Filter,
    transform: PixelTransform,
    out: Array,
) -> None:
    """Fill [K, C, rows, columns] `out` from [K, 5] float64 `boxes`, or else from whole frames."""
    dtype, target = frames.batches[0].dtype, any_output(out)
    low, high = (-math.inf, math.inf) if is_float(dtype) else (0.0, 256.0**dtype.itemsize - 1)
    finish = Finish(low, high, host_table(transform, out.shape[1], compute_dtype_for(dtype)))
    tables = _whole_frames(frames) if boxes is None else _crops_by_batch(frames, boxes)
    jobs: list[_Job] = []
    for batch, table in enumerate(tables):
        if len(table):
            source, crops = source_of(frames, batch), Crops(table, placements[batch], filter)
            size = source.images.shape[2:] if boxes is None else _largest_box(table)
            jobs += _jobs(source, crops, size, finish, target)
    if len(jobs) == 1:
        parallel_for(jobs[0].work, 0, jobs[0].units, jobs[0].cost)
        return
    starts = [0, *itertools.accumulate(job.units for job in jobs)]

    def work(start: int, stop: int) -> None:
        for at in range(bisect.bisect(starts, start) - 1, bisect.bisect_left(starts, stop)):
            jobs[at].work(max(start - starts[at], 0), min(stop - starts[at], jobs[at].units))

    parallel_for(work, 0, starts[-1], sum(job.cost for job in jobs))


def _whole_frames(frames: Frames) -> Iterator[Array]:
    for batch, images in enumerate(frames.batches):
        count, _, height, width = images.shape
        table = np.array([[batch, 0, 0, 0, width, height]], FLOAT64)
        if count > 1:
            table = table.repeat(count, 0)
            table[:, RESULT] = table[:, IMAGE] = np.arange(count)
        yield table


def _crops_by_batch(frames: Frames, boxes: Array) -> list[Array]:
    table = np.empty((len(boxes), 6))
    table[:, RESULT], table[:, IMAGE:] = np.arange(len(boxes)), boxes
    table[boxes[:, 0] == PADDING_IMAGE, IMAGE:] = 0  # an empty box
    if len(frames.batches) == 1:
        return [table]
    table = table[table[:, IMAGE].argsort(kind="stable")]
    ends = table[:, IMAGE].searchsorted(np.arange(1, len(frames.batches)))
    table[:, IMAGE] = 0
    return np.split(table, ends)


def _largest_box(table: Array) -> tuple[float, float]:
    """The largest finite height and width."""
    with np.errstate(all="ignore"):
        extents = table[:, X2:] - table[:, X1:X2]
    width, height = extents.max(0, initial=0, where=extents < math.inf).tolist()
    return height, width


def _jobs(
    source: Source, crops: Crops, size: tuple[float, float], finish: Finish, out: AnyOutput
) -> list[_Job]:
    """`size` is the height and width of the largest box."""
    table, placement, filter = crops
    images, is_nv12 = source.images, int(source.chroma.shape[1] > 0)
    (_, channels, height, width), (rows, columns) = images.shape, out.bytes.shape[2:4]
    row_taps = min(filter.longest_window(size[0] / placement.rows), height)
    column_taps = min(filter.longest_window(size[1] / placement.columns), width)
    reads = min(size[1], width) * placement.rows * row_taps
    cost = len(table) * channels * (0.04 * reads + 0.6 * rows * columns)
    if max(row_taps, column_taps) <= MAX_WINDOW:
        tiling = _plan_tiles(source, column_taps, out.bytes)
        ends = _scratch_ends(tiling, row_taps)

        def work(start: int, stop: int) -> None:
            scratch = _new_scratch(ends, finish.table.dtype)
            resize_tiles(source, crops, tiling, finish, scratch, out, is_nv12, start, stop)

        return [_Job(work, len(table) * -(-rows // LANES), cost)]
    if len(table) == 1:
        by_pixel = functools.partial(resize_pixels, source, crops, finish, out, is_nv12)
        return [_Job(by_pixel, rows * columns, 30 * cost)]
    return [  # the other crops keep the faster kernel
        job
        for half in np.array_split(table, 2)
        for job in _jobs(source, crops._replace(table=half), _largest_box(half), finish, out)
    ]


def _plan_tiles(source: Source, taps: int, out: Array) -> Tiling:
    """`taps` is the most that a window has along a row, and `out` is the result's bytes."""
    images, chroma = source.images, source.chroma
    channels, width = images.shape[1], images.shape[3]
    channel_step = images.strides[1] // images.itemsize
    pixel_step = images.strides[3] // images.itemsize
    # Neighbouring tiles share a window's pixels, so a tile spans several windows.
    least_tile = min(4 * taps, MAX_WINDOW + 2)
    is_interleaved = abs(channel_step) == 1 < channels <= abs(pixel_step)
    depth = channels if is_interleaved else 1
    if chroma.shape[1]:
        least_span = NV12_LANES
        has_runs = (pixel_step, chroma.strides[1], chroma.strides[3]) == (1, 1, 2)
    else:
        least_span = -(-max(RUN_LANES - depth, 0) // max(abs(pixel_step), 1)) + 1
        has_runs = 0 < abs(pixel_step) <= max(_MAX_GAP, 2 * depth)
    has_runs &= least_span <= width and abs(pixel_step) * least_tile <= _MAX_LINE_ELEMENTS
    if not has_runs:
        is_interleaved, pixel_step, least_span = False, 0, 1
    group = channels if is_interleaved or channels <= 4 else 3
    per_pixel = max(abs(pixel_step), 1) * (1 if is_interleaved else group)
    span = max(_TILE_ELEMENTS // per_pixel, least_tile, least_span)
    columns = min(max(3 * MAX_TILE_COLUMNS // group, LANES), MAX_TILE_COLUMNS)
    is_one_run = group == channels > 1 and out.strides[1::2] == (out.shape[4], group * out.shape[4])
    return Tiling(
        group, pixel_step, channel_step * is_interleaved, least_span, span, columns, is_one_run
    )


@functools.lru_cache(maxsize=64)
def _scratch_ends(tiling: Tiling, row_taps: int) -> tuple[int, ...]:
    """Where each array of `Scratch` ends, in rows of `LANES`."""
    runs = 1 if tiling.channel_step else tiling.channels
    # The + 2 is for NV12, whose span is widened to even columns, by up to a pixel at each end.
    read = runs * ((tiling.span + 2) * max(abs(tiling.pixel_step), 1) + LANES)
    written = tiling.channels * (tiling.columns + LANES)
    # In float32 this is an odd number of cache lines, so the rows fall in different cache sets.
    line = (max(read, written) + 31 & -32) + 16
    lengths = line, line, written + LANES, max(tiling.span, _WEIGHT_ROWS), row_taps
    return tuple(itertools.accumulate(lengths))


def _new_scratch(ends: tuple[int, ...], dtype: DType) -> Scratch:
    memory, (a, b, c, d, e) = aligned_empty((ends[-1], LANES), dtype), ends
    return Scratch(memory[:a].reshape(LANES, a), memory[a:b], memory[b:c], memory[c:d], memory[d:e])
