"""The weight gradient of a direct convolution, vectorised along the result's channels.

A task owns one row of taps for a vector of the result's channels, and sums the pixels in order. So
the result does not depend on the number of threads.
"""

import functools

import numpy as np

from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._core.staging import copy_images
from cuvision._core.windows import Window
from cuvision._cpu.channel_vectors import load_partial
from cuvision._cpu.jit import DenseOutput, Input, Static, kernel
from cuvision._cpu.simd.memory import load, local_array, splat_each, store, zero_of
from cuvision._cpu.simd.vectors import copies, fma_each, lane_numbers, minimum, splat
from cuvision._cpu.threads import parallel_for
from cuvision._cpu.windows import columns_with_tap, staged
from cuvision._ops.convolution.cpu.depthwise_weight import depthwise_weight_gradient
from cuvision._ops.convolution.cpu.gradient_blocks import gradient_blocks
from cuvision._ops.convolution.cpu.panels import tile_shape
from cuvision._ops.convolution.params import Convolution

# A row is taken in runs of up to this many columns. With many channels, a row's pixels map to
# only a few sets of the L1 cache, and would evict each other.
_RUN_COLUMNS = 48


def conv2d_direct_weight(convolution: Convolution, grads: Array, out: Array) -> None:
    if convolution.is_depthwise:
        depthwise_weight_gradient(convolution, grads, out)
        return
    window = convolution.window
    groups, outputs = convolution.groups, len(out) // convolution.groups
    most_inputs, lanes = tile_shape(outputs, compute_dtype_for(out.dtype))
    vectors = -(-outputs // lanes)
    shape = groups, vectors, window.rows, window.columns, out.shape[1], lanes
    sums = np.zeros(shape, compute_dtype_for(out.dtype))
    accumulators, items = min(most_inputs, out.shape[1]), groups * vectors * window.rows
    pixel_cost = 0.03 * sums.size
    for source, own_window, own_grads in gradient_blocks(convolution, grads, pixel_cost / items):
        arrays = staged(source), own_window, staged(own_grads), sums
        work = functools.partial(_sum_products, *arrays, lanes, accumulators)
        parallel_for(work, 0, items, pixel_cost * own_grads[:, 0].size)
    filters = sums.transpose(0, 1, 5, 4, 2, 3).reshape(groups, -1, *out.shape[1:])
    copy_images(filters[:, :outputs].reshape(out.shape), out)


@kernel
def _sum_products(
    images: Input,
    window: Window,
    grads: Input,
    sums: DenseOutput,
    lanes: Static,
    accumulators: Static,
    start: int,
    stop: int,
) -> None:
    """Add items [start, stop) into `sums`: [group, vector, kh, kw, input of a group, lane].

    An item is one row of taps for a vector of outputs. Its input channels are taken `accumulators`
    at a time.
    """
    count, _, rows, columns = grads.shape
    groups, vectors, _, _, inputs, _ = sums.shape
    outputs, step = grads.shape[1] // groups, window.column_stride * images.strides[3]
    zero = splat(zero_of(sums), lanes)
    run_grads = local_array(zero_of(sums), (_RUN_COLUMNS, lanes))
    shifts = lane_numbers(accumulators) * images.itemsize
    runs = (columns + _RUN_COLUMNS - 1) // _RUN_COLUMNS
    for item in range(start, stop):
        group_vector, ky = divmod(item, window.rows)
        group, vector = divmod(group_vector, vectors)
        channel, remaining = group * outputs + vector * lanes, outputs - vector * lanes
        for number in range(count * rows * runs):
            line, run = divmod(number, runs)
            image, row = divmod(line, rows)
            y = row * window.row_stride - window.top + ky * window.row_dilation
            if not 0 <= y < images.shape[2]:
                continue
            begin, finish = columns * run // runs, columns * (run + 1) // runs
            for column in range(begin, finish):
                grad = load_partial(grads, (image, channel, row, column), remaining, lanes)
                store(run_grads, (column - begin, 0), grad)
            row_start = image * images.strides[0] + y * images.strides[2]
            row_start += group * inputs * images.itemsize
            for next_input in range(0, inputs, accumulators):
                # A short last set of channels overlaps the previous set. Only new sums are stored.
                first_input = minimum(next_input, inputs - accumulators)
                for kx in range(window.columns):
                    left, first, end = columns_with_tap(window, kx, begin, finish, images)
                    at = row_start + left * images.strides[3] + first_input * images.itemsize
                    at += first * step
                    totals = copies(zero, accumulators)
                    for column in range(first, end):
                        values = splat_each(images, at, shifts, lanes)
                        totals = fma_each(
                            values, load(run_grads, (column - begin, 0), lanes), totals
                        )
                        at += step
                    for later, total in enumerate(totals):
                        if first_input + later >= next_input:
                            index = group, vector, ky, kx, first_input + later, 0
                            store(sums, index, load(sums, index, lanes) + total)
