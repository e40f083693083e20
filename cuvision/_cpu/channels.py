"""Kernels that work on a vector of channels at a time, and the layout changes around them."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

from cuvision._core.allocation import aligned_empty
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._cpu.jit import DenseOutput, Input, inline, kernel
from cuvision._cpu.memory import (
    TRANSPOSE_SIDE,
    gather,
    load,
    load_first,
    peek,
    store,
    store_first,
    transpose_tile,
    zero_of,
)
from cuvision._cpu.simd import Vector, cast, lane_numbers, maximum, minimum
from cuvision._cpu.threads import share, spread, threads_for

MAX_LANES = 32  # two cache lines of float32: enough work per tap to hide its bookkeeping
SHORT_RUN_LANES = 8
TILE = 128  # locations whose results are collected before they are written out

# How a kernel reads a vector of channels: whole, its first lanes, with whatever follows them in the
# array, or a lane at a time.
WHOLE, MASKED, OVERHANGING, STRIDED = range(4)

ALL_SLABS_BYTES = 32 << 20  # for a backward's threads, beyond one copy of the gradient
_SLAB_BYTES = 1 << 20  # about what a core's own cache holds
_REGROUP_COST = 0.4  # nanoseconds per element

# work(slab, first image, channels, start, stop): do items [start, stop) on a slab of the images.
SlabWork: TypeAlias = Callable[[Array, int, slice, int, int], None]


def lanes_for(channels: int) -> int:
    return 4 if channels <= 4 else 16 if channels <= 16 else MAX_LANES


def lanes_for_run(length: int) -> int:
    """For `load_run` and `store_run`, whose part-filled vectors are slow."""
    return MAX_LANES if length >= MAX_LANES else SHORT_RUN_LANES


def vector_form(images: Array, group: int = 1) -> tuple[int, int]:
    """The lanes and the kind of read that suit every `group`-th channel of [N, C, ...] images."""
    channels = images.shape[1] // group
    if channels > 1 and images.strides[1] * group != images.itemsize:
        return 4, STRIDED  # few planes at once, or they evict each other from the cache
    lanes = lanes_for(channels)
    if channels % lanes == 0:
        return lanes, WHOLE
    # Before AVX-512, no masked load takes elements of under four bytes.
    return lanes, OVERHANGING if images.itemsize < 4 else MASKED


@inline
def load_channels(images: Array, at: int, run: tuple[int, int], lanes: int, form: int) -> Vector:
    """From byte `at`, a `run` of channels: their count and their step. Other lanes mean nothing."""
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
def load_run(array: Array, at: Any, remaining: int, lanes: int) -> Vector:
    """The next vector of a run of adjacent elements, filled up with zeros at its end."""
    return load(array, at, lanes) if remaining >= lanes else load_first(array, at, remaining, lanes)


@inline
def store_run(array: Array, at: Any, remaining: int, vector: Vector, lanes: int) -> None:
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
            vector = load_run(planes, at + location * location_step, channels, lanes)
            store(tile, (location, 0), vector)
    else:
        target = (0, tile.itemsize, tile.strides[0])
        copy_planes(planes, (at, channel_step, location_step), tile, target, size, False)


@inline
def write_tile(tile: Array, size: tuple[int, int], out: Array, at: int, lanes: int) -> None:
    """Write the first (locations, channels) of `tile` from byte `at` of [N, C, ..., locations]."""
    locations, channels = size
    channel_step, location_step = out.strides[1], out.strides[-1]
    if channel_step == out.itemsize:
        for location in range(locations):
            vector = cast(load(tile, (location, 0), lanes), zero_of(out))
            store_run(out, at + location * location_step, channels, vector, lanes)
    else:
        source = (0, tile.itemsize, tile.strides[0])
        copy_planes(tile, source, out, (at, channel_step, location_step), size, True)


@inline
def copy_planes(
    source: Array, start: Any, target: Array, at: Any, size: tuple[int, int], to_planes: bool
) -> None:
    """Copy (locations, channels) values between channels-last memory and planes.

    `start` and `at` each give a first byte, the bytes between channels and those between locations.
    """
    locations, channels = size
    source_run, source_step = (start[1], start[2]) if to_planes else (start[2], start[1])
    target_run, target_step = (at[2], at[1]) if to_planes else (at[1], at[2])
    side = TRANSPOSE_SIDE
    has_runs = source_run == source.itemsize and target_run == target.itemsize
    if has_runs and locations >= side and channels >= side:
        # A last tile that would overhang is moved back over the one before it.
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
                value = peek(source, start[0] + channel * start[1] + location * start[2])
                store(target, at[0] + channel * at[1] + location * at[2], value)


def is_worth_regrouping(images: Array, reads_per_pixel: float) -> bool:
    """Whether moving the channels last costs less than reading them one by one."""
    return (
        reads_per_pixel > 0.5
        and images.shape[1] >= TRANSPOSE_SIDE
        and images.strides[1] != images.itemsize
    )


def run_regrouped(images: Array, first_items: Sequence[int], cost: float, work: SlabWork) -> None:
    """Call `work` on channels-last copies of `images`, made a cache-sized slab at a time.

    Image n owns the items from ``first_items[n]`` to ``first_items[n + 1]``, and all the items
    together take `cost` nanoseconds.
    """
    batch, channels, height, width = images.shape
    real = compute_dtype(images.dtype)
    planes = _SLAB_BYTES // (height * width * real.itemsize)
    slab_channels = min(channels, max(planes // MAX_LANES, 1) * MAX_LANES)
    slab_images = min(batch, max(planes // channels, 1))
    slabs = [
        (image, min(image + slab_images, batch), slice(channel, channel + slab_channels))
        for image in range(0, batch, slab_images)
        if first_items[image] < first_items[min(image + slab_images, batch)]
        for channel in range(0, channels, slab_channels)
    ]
    threads = threads_for(cost + images.size * _REGROUP_COST)
    # With slabs to go round, each thread works through its own. Otherwise they share each slab.
    share_each = len(slabs) < 2 * threads

    def worker(mine: Iterator[tuple[int, int, slice]]) -> None:
        memory = aligned_empty((slab_images * height * width * slab_channels,), real)
        for first, last, chosen in mine:
            source = images[first:last, chosen]
            slab = memory[: source.size].reshape(last - first, height, width, -1)
            regroup = functools.partial(regroup_rows, source, slab)
            spread(regroup, 0, len(slab) * height, share_each * source.size * _REGROUP_COST)
            use = functools.partial(work, slab.transpose(0, 3, 1, 2), first, chosen)
            spread(use, first_items[first], first_items[last], share_each * cost / len(slabs))

    share(worker, slabs, 1 if share_each else threads)


@kernel
def regroup_rows(images: Input, slab: DenseOutput, start: int, stop: int) -> None:
    """Copy rows [start, stop), counted through the batch, from [N, C, H, W] to [N, H, W, C]."""
    _, channels, height, width = images.shape
    image_step, channel_step, row_step, column_step = images.strides
    for row in range(start, stop):
        image = row // height
        first = image * image_step + (row - image * height) * row_step
        at = (row * slab.strides[1], slab.itemsize, slab.strides[2])
        copy_planes(images, (first, channel_step, column_step), slab, at, (width, channels), False)
