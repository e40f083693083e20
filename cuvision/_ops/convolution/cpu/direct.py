"""Direct convolution: the choice of a kernel, and the tasks of the general one."""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._core.image_blocks import ALL, Block, blocks_of, even_slices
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
from cuvision._ops.convolution.cpu.panels import Filters, arrange_filters, tile_shape
from cuvision._ops.convolution.cpu.pixel_tiles import convolve_block
from cuvision._ops.convolution.cpu.rectangles import CHUNK
from cuvision._ops.convolution.params import Convolution

_TERM_COST = 0.025  # nanoseconds per multiply-add
_TASK_COST = 4e6  # tasks this short balance the load, and cost under 1% in Python
_LEAST_PIXELS = 11 * CHUNK  # with fewer, arranging a task's filters takes over 5% of its time
_FEW_INPUTS = 8  # a group with more is staged: its planes could evict each other from the L1 cache
_OWN_FILTERS_BYTES = 8 << 20  # for all the threads' copies together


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
    lanes = tile_shape(outputs, dtype).lanes
    vector_cost = _TERM_COST * weight[0].size * lanes  # for one pixel
    cost = vector_cost * groups * -(-outputs // lanes) * out[:, 0].size
    threads = threads_for(cost + STAGING_COST * (images.size + out.size))
    pixels, channels = _task_size(convolution, out, lanes, vector_cost, cost, threads)
    tasks = _make_tasks(images.shape, out.shape, groups, window, lanes, pixels, channels)
    in_place = weight.shape[1] <= _FEW_INPUTS and images.dtype == dtype
    if not in_place:
        images = staged_if_reread(images, tasks[len(tasks) // 2].read, len(tasks))
    are_finite = []

    def arrange(cut: slice) -> Filters:
        own_bias = None if bias is None else bias[cut]
        filters, is_finite = arrange_filters(weight[cut], own_bias, outputs, dtype)
        are_finite.append(is_finite)
        return filters

    # Filters that a thread arranges for itself are in its cache, and no thread waits for them.
    own_bytes = threads * channels * weight[0].size * dtype.itemsize
    shared = arrange(ALL) if own_bytes > _OWN_FILTERS_BYTES else None

    def convolve_task(task: _Task, filters: Filters) -> None:
        source = images[task.read] if in_place else staged(images[task.read])
        convolve_block(source, task.window, filters, out[task.written])

    def worker(queue: Iterator[_Task]) -> None:
        for cut, own_tasks in itertools.groupby(queue, lambda task: task.written.channels):
            filters = shared.for_channels(cut, outputs) if shared else arrange(cut)
            for task in own_tasks:
                convolve_task(task, filters)
            del filters  # before the next are made

    run_tasks(worker, tasks, threads)
    return all(are_finite)


def _task_size(
    convolution: Convolution, out: Array, lanes: int, vector_cost: float, cost: float, threads: int
) -> tuple[int, int]:
    """The most (pixels, channels) of a task. Channels are cut only when pixels run short."""
    images, (count, channels, rows, columns) = convolution.images, out.shape
    outputs = channels // convolution.groups
    share = min(_TASK_COST / cost, 1 / threads)  # of all the work, for one task
    if outputs < channels and not has_dense_channels(out):
        # The hardware prefetcher follows only so many planes at once.
        channels = min(max(MAX_LANES // outputs, 1) * outputs, channels)
    # Take fewer than `_LEAST_PIXELS` if a thread would have no task, or Ctrl-C would wait long.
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
