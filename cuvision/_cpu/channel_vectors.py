"""Kernels that work on a vector of channels at a time, and the layout changes around them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from cuvision._core.allocation import aligned_empty
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._cpu.jit import DenseOutput, Input, inline, kernel
from cuvision._cpu.simd.memory import (
    TRANSPOSE_SIDE,
    gather,
    load,
    load_first,
    load_scalar,
    store,
    store_first,
    transpose_tile,
    zero_of,
)
from cuvision._cpu.simd.vectors import Vector, cast, lane_numbers, maximum, minimum
from cuvision._cpu.threads import parallel_for, pieces, run_tasks, threads_for

MAX_LANES = 32  # two cache lines of float32: enough work per tap to hide its address arithmetic
SHORT_LANES = 8
TILE = 128  # locations whose results are collected before they are written out

# How a kernel loads a vector of channels:
#   WHOLE        a plain load, since the channels fill whole vectors
#   MASKED       a masked load of the channels that exist
#   OVERHANGING  a plain load that runs on past the channels, unless that would leave the array
#   STRIDED      one lane at a time
WHOLE, MASKED, OVERHANGING, STRIDED = range(4)

ALL_SLABS_BYTES = 32 << 20  # shared by a backward's threads, beyond one copy of the gradient
_SLAB_BYTES = 1 << 20  # about the size of a core's private cache
_TRANSPOSE_COST = 0.4  # nanoseconds per element

# work(slab, first image, channels, start, stop): do items [start, stop) on a slab of the images.
SlabWork: TypeAlias = Callable[[Array, int, slice, int, int], None]


def lanes_for_channels(channels: int) -> int:
    return 4 if channels <= 4 else 16 if channels <= 16 else MAX_LANES


def lanes_for_partial(length: int) -> int:
    """The vector width for `load_partial` and `store_partial`. Partial vectors are slow."""
    return MAX_LANES if length >= MAX_LANES else SHORT_LANES


def channel_load_kind(images: Array, group: int = 1) -> tuple[int, int]:
    """The (vector width, kind of load) for reading every `group`-th channel of [N, C, ...]."""
    channels = images.shape[1] // group
    if channels > 1 and images.strides[1] * group != images.itemsize:
        return 4, STRIDED  # few planes at once, or they evict each other from the cache
    lanes = lanes_for_channels(channels)
    if channels % lanes == 0:
        return lanes, WHOLE
    # Before AVX-512, no masked load takes elements of under four bytes.
    return lanes, OVERHANGING if images.itemsize < 4 else MASKED


@inline
def byte_offset(images: Array, at: tuple[int, int, int, int]) -> int:
    steps = images.strides
    return int(at[0] * steps[0] + at[1] * steps[1] + at[2] * steps[2] + at[3] * steps[3])


@inline
def load_channels(images: Array, at: int, run: tuple[int, int], lanes: int, form: int) -> Vector:
    """Load channels from byte `at`. `run` is their (count, step in bytes).

    Lanes past the count hold unspecified values.
    """
    count, step = run
    last = 0  # the byte at which the array's last element starts
    for axis in range(images.ndim if form == OVERHANGING else 0):
        last += maximum((images.shape[axis] - 1) * images.strides[axis], 0)
    if form == WHOLE or (form == OVERHANGING and at + (lanes - 1) * images.itemsize <= last):
        return load(images, at, lanes)
    if form == MASKED:
        return load_first(images, at, count, lanes)
    return gather(images, at, minimum(lane_numbers(lanes), count - 1) * step, 1)


@inline
def load_partial(array: Array, at: Any, remaining: int, lanes: int) -> Vector:
    """Load up to `lanes` of the `remaining` adjacent elements at `at`, padded with zeros."""
    return load(array, at, lanes) if remaining >= lanes else load_first(array, at, remaining, lanes)


@inline
def store_partial(array: Array, at: Any, remaining: int, vector: Vector, lanes: int) -> None:
    if remaining >= lanes:
        store(array, at, vector)
    else:
        store_first(array, at, remaining, vector)


@inline
def read_tile(planes: Array, at: int, size: tuple[int, int], tile: Array, lanes: int) -> None:
    """The reverse of `write_tile`."""
    locations, channels = size
    channel_step, location_step = planes.strides[1], planes.strides[-1]
    if channel_step == planes.itemsize:
        for location in range(locations):
            vector = load_partial(planes, at + location * location_step, channels, lanes)
            store(tile, (location, 0), vector)
    else:
        target = (0, tile.itemsize, tile.strides[0])
        copy_planes(planes, (at, channel_step, location_step), tile, target, size, False)


@inline
def write_tile(tile: Array, size: tuple[int, int], out: Array, at: int, lanes: int) -> None:
    """Copy the first `size` = (locations, channels) of `tile` to `out`, from byte `at` on.

    `out` is [N, C, ..., locations].
    """
    locations, channels = size
    channel_step, location_step = out.strides[1], out.strides[-1]
    if channel_step == out.itemsize:
        for location in range(locations):
            vector = cast(load(tile, (location, 0), lanes), zero_of(out))
            store_partial(out, at + location * location_step, channels, vector, lanes)
    else:
        source = (0, tile.itemsize, tile.strides[0])
        copy_planes(tile, source, out, (at, channel_step, location_step), size, True)


@inline
def copy_planes(
    source: Array, start: Any, target: Array, at: Any, size: tuple[int, int], to_planes: bool
) -> None:
    """Copy (locations, channels) values between channels-last memory and planes.

    `start` and `at` are (first byte, channel step, location step), for `source` and `target`.
    """
    locations, channels = size
    source_run, source_step = (start[1], start[2]) if to_planes else (start[2], start[1])
    target_run, target_step = (at[2], at[1]) if to_planes else (at[1], at[2])
    side = TRANSPOSE_SIDE
    has_dense_channels = source_run == source.itemsize and target_run == target.itemsize
    if has_dense_channels and locations >= side and channels >= side:
        # A last tile that would overhang is shifted back to overlap the previous tile.
        for first_channel in range(0, channels, side):
            channel = minimum(first_channel, channels - side)
            for first_location in range(0, locations, side):
                location = minimum(first_location, locations - side)
                read = start[0] + channel * start[1] + location * start[2]
                write = at[0] + channel * at[1] + location * at[2]
                transpose_tile(source, read, source_step, target, write, target_step)
    else:
        for channel in range(channels):
            for location in range(locations):
                value = load_scalar(source, start[0] + channel * start[1] + location * start[2])
                store(target, at[0] + channel * at[1] + location * at[2], value)


def is_worth_transposing(images: Array, reads_per_pixel: float) -> bool:
    """Whether a channels-last copy costs less than gathering the channels from their planes."""
    return (
        reads_per_pixel > 0.5
        and images.shape[1] >= TRANSPOSE_SIDE
        and images.strides[1] != images.itemsize
    )


def run_on_nhwc_slabs(
    images: Array, first_items: Sequence[int], cost: float, work: SlabWork
) -> None:
    """Call `work` on channels-last copies of `images`, made a cache-sized slab at a time.

    Image n owns the items from ``first_items[n]`` to ``first_items[n + 1]``, and all the items
    together take `cost` nanoseconds.
    """
    batch, channels, height, width = images.shape
    compute_dtype = compute_dtype_for(images.dtype)
    planes = _SLAB_BYTES // (height * width * compute_dtype.itemsize)
    slab_channels = min(channels, max(planes // MAX_LANES, 1) * MAX_LANES)
    slab_images = min(batch, max(planes // channels, 1))
    slabs = [
        (image, min(image + slab_images, batch), slice(channel, channel + slab_channels))
        for image in range(0, batch, slab_images)
        if first_items[image] < first_items[min(image + slab_images, batch)]
        for channel in range(0, channels, slab_channels)
    ]
    threads = threads_for(cost + images.size * _TRANSPOSE_COST)
    # With enough slabs, each thread takes whole slabs. Otherwise all threads share each slab.
    share_each = len(slabs) < 2 * threads
    cost_per_item = cost / max(first_items[batch] - first_items[0], 1)

    def worker(tasks: Iterator[tuple[int, int, slice]]) -> None:
        memory = aligned_empty((slab_images * height * width * slab_channels,), compute_dtype)
        for first, last, channel_slice in tasks:
            source = images[first:last, channel_slice]
            slab = memory[: source.size].reshape(last - first, height, width, -1)
            transpose = functools.partial(rows_to_nhwc, source, slab)
            parallel_for(
                transpose, 0, len(slab) * height, share_each * source.size * _TRANSPOSE_COST
            )
            use = functools.partial(work, slab.transpose(0, 3, 1, 2), first, channel_slice)
            start, stop = first_items[first], first_items[last]
            own_cost = cost_per_item * (stop - start) * source.shape[1] / channels
            if share_each:
                parallel_for(use, start, stop, own_cost)
            else:
                for piece in pieces(start, stop, own_cost):
                    use(piece.start, piece.stop)

    run_tasks(worker, slabs, 1 if share_each else threads)


@kernel
def rows_to_nhwc(images: Input, slab: DenseOutput, start: int, stop: int) -> None:
    """Copy rows [start, stop), counted through the batch, from [N, C, H, W] to [N, H, W, C]."""
    _, channels, height, width = images.shape
    image_step, channel_step, row_step, column_step = images.strides
    for row in range(start, stop):
        image = row // height
        first = image * image_step + (row - image * height) * row_step
        at = (row * slab.strides[1], slab.itemsize, slab.strides[2])
        copy_planes(images, (first, channel_step, column_step), slab, at, (width, channels), False)
