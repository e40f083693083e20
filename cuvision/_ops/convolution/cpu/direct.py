"""Direct convolution: the choice of a kernel, and the tasks of the general one."""

import functools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._core.image_blocks import Block, blocks_of, even_slices
from cuvision._core.windows import Window
from cuvision._cpu.channel_vectors import MAX_LANES
from cuvision._cpu.threads import PIECE_COST, run_tasks, threads_for
from cuvision._cpu.windows import (
    STAGING_COST,
    block_capacity,
    has_dense_channels,
    staged,
    staged_if_reread,
)
from cuvision._ops.convolution import gemm
from cuvision._ops.convolution.cpu.depthwise import convolve_depthwise
from cuvision._ops.convolution.cpu.panels import arrange_filters, tile_shape
from cuvision._ops.convolution.cpu.pixel_tiles import convolve_block
from cuvision._ops.convolution.cpu.rectangles import CHUNK
from cuvision._ops.convolution.params import Convolution

_TERM_COST = 0.025  # nanoseconds per multiply-add
_TASK_COST = 4e6  # tasks this short balance the load, and cost under 1% in Python
_LEAST_PIXELS = 11 * CHUNK  # with fewer, arranging a task's filters takes over 5% of its time
_FEW_PLANES = 8  # are read in place; more could evict each other from a set of the L1 cache


class _Task(NamedTuple):
    written: Block
    read: Block
    window: Window  # relative to those two


def conv2d_direct(
    convolution: Convolution, bias: Array | None, out: Array, multiplies_padding: bool
) -> None:
    """Fill `out`. Most kernels skip the padding, which equals multiplying it by finite weights."""
    if convolution.is_depthwise:
        convolve_depthwise(convolution, bias, out)
        are_finite = not multiplies_padding or np.isfinite(convolution.weight).all()
    else:
        are_finite = _convolve(convolution.without_stride(), bias, out)
    if multiplies_padding and not are_finite:
        gemm.forward(convolution, bias, out)


def _convolve(convolution: Convolution, bias: Array | None, out: Array) -> bool:
    """Fill `out`, skipping the padding. Return whether the weights are finite."""
    images, weight, window, _ = convolution
    dtype, groups = compute_dtype_for(out.dtype), convolution.groups
    outputs = len(weight) // groups
    tile = _, lanes = tile_shape(outputs, dtype)
    vector_cost = _TERM_COST * weight[0].size * lanes  # for one pixel
    cost = vector_cost * groups * -(-outputs // lanes) * out[:, 0].size
    threads = threads_for(cost + STAGING_COST * (images.size + out.size))
    size = _task_size(convolution, out, lanes, vector_cost, cost, threads)
    tasks = _make_tasks(images.shape, out.shape, groups, window, lanes, *size)
    in_place = weight.shape[1] <= _FEW_PLANES and images.dtype == dtype
    if not in_place:
        images = staged_if_reread(images, tasks[len(tasks) // 2].read, len(tasks))
    findings = []

    def worker(queue: Iterator[_Task]) -> None:
        channels = None
        for written, read, own_window in queue:
            if written.channels != channels:  # a thread's own filters stay in its cache
                channels = written.channels
                own = weight[channels], None if bias is None else bias[channels]
                own_groups = max(len(own[0]) // outputs, 1)
                filters, are_finite = arrange_filters(*own, own_groups, tile, dtype)
                findings.append(are_finite)
            source = images[read] if in_place else staged(images[read])
            convolve_block(source, own_window, filters, out[written])

    run_tasks(worker, tasks, threads)
    return all(findings)


def _task_size(
    convolution: Convolution, out: Array, lanes: int, vector_cost: float, cost: float, threads: int
) -> tuple[int, int]:
    """The most (pixels, channels) of a task. Channels are cut only when pixels run short."""
    images, (count, channels, rows, columns) = convolution.images, out.shape
    outputs, share = channels // convolution.groups, min(_TASK_COST / cost, 1 / threads)
    if outputs < channels and not has_dense_channels(out):  # planes go best a few at a time
        channels = min(max(MAX_LANES // outputs, 1) * outputs, channels)
    # Even so, each thread gets a task, and none is too long for Ctrl-C.
    least_pixels = min(_LEAST_PIXELS, min(cost / threads, PIECE_COST) / vector_cost + 1)
    elements_per_pixel = max(images.size, out.size) * channels / out.size
    pixels = min(
        max(share * out.size / channels + 1, least_pixels),
        block_capacity(images, out, threads) / elements_per_pixel,
        count * rows * columns,
    )
    pixels = max(int(pixels), 1)
    return pixels, min(channels, int(share * out.size / pixels) + lanes)


@functools.lru_cache(maxsize=64)
def _make_tasks(
    input_shape: tuple[int, ...], shape: tuple[int, ...], groups: int, window: Window, lanes: int,
    most_pixels: int, most_channels: int,
) -> list[_Task]:  # fmt: skip
    """The tasks of a result of `shape`. Those that have the same channels are consecutive."""
    inputs, outputs = input_shape[1] // groups, shape[1] // groups
    if most_channels >= outputs:
        cuts = [slice(cut.start * outputs, cut.stop * outputs)
                for cut in even_slices(groups, most_channels // outputs)]  # fmt: skip
    else:
        vectors = even_slices(math.ceil(outputs / lanes), most_channels // lanes)
        cuts = [
            slice(first + cut.start * lanes, first + min(cut.stop * lanes, outputs))
            for first in range(0, shape[1], outputs)
            for cut in vectors
        ]
    tasks = []
    for cut in cuts:
        own_inputs = slice(cut.start // outputs * inputs, math.ceil(cut.stop / outputs) * inputs)
        for part in blocks_of(shape[0], shape[2:], most_pixels):
            read = window.input_block(part._replace(channels=own_inputs), input_shape[2:])
            tasks.append(_Task(part._replace(channels=cut), read, window.relative_to(read, part)))
    return tasks
