"""The gradient of a direct convolution's weight.

A task owns a row of taps for a vector of the result's channels, and sums the pixels in their order.
So the bits do not depend on the threads.
"""

import functools

import numpy as np

from cuvision._core.convolutions import Convolution
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.staging import copy_images
from cuvision._core.windows import Window
from cuvision._cpu.channels import load_run
from cuvision._cpu.conv2d_depthwise_weight import depthwise_weight_gradient
from cuvision._cpu.jit import DenseOutput, Input, Static, kernel
from cuvision._cpu.memory import load, local_array, splat_each, store, zero_of
from cuvision._cpu.simd import copies, fma_each, minimum, splat
from cuvision._cpu.threads import spread
from cuvision._cpu.windows import columns_meeting, staged

_MOST_SUMS = 64  # lanes: eight of AVX2's registers
# Of a row, at a time. Pixels of many channels fall into few sets of the first cache.
_COLUMNS = 48


def conv2d_direct_weight(convolution: Convolution, grads: Array, out: Array) -> None:
    if convolution.is_depthwise:
        depthwise_weight_gradient(convolution, grads, out)
        return
    images, _, window, _ = convolution
    groups, outputs = convolution.groups, len(out) // convolution.groups
    lanes = 8 if outputs <= 8 else 16
    vectors = -(-outputs // lanes)
    shape = groups, vectors, window.rows, window.columns, out.shape[1], lanes
    sums = np.zeros(shape, compute_dtype(out.dtype))
    arrays = staged(images), window, staged(grads), sums
    work = functools.partial(_sum_products, *arrays, lanes, min(_MOST_SUMS // lanes, out.shape[1]))
    spread(work, 0, groups * vectors * window.rows, 0.03 * grads.size * out[0].size)
    filters = sums.transpose(0, 1, 5, 4, 2, 3).reshape(groups, -1, *out.shape[1:])
    copy_images(filters[:, :outputs].reshape(out.shape), out)


@kernel
def _sum_products(
    images: Input,
    window: Window,
    grads: Input,
    sums: DenseOutput,
    lanes: Static,
    together: Static,
    start: int,
    stop: int,
) -> None:
    """Add into [group, vector, kh, kw, channel of a group, lane], `together` channels at once."""
    count, _, rows, columns = grads.shape
    groups, vectors, _, _, inputs, _ = sums.shape
    outputs, step = grads.shape[1] // groups, window.column_stride * images.strides[3]
    zero, run = splat(zero_of(sums), lanes), local_array(zero_of(sums), (_COLUMNS, lanes))
    pieces = (columns + _COLUMNS - 1) // _COLUMNS
    for item in range(start, stop):
        part, down = divmod(item, window.rows)
        group, vector = divmod(part, vectors)
        channel, remaining = group * outputs + vector * lanes, outputs - vector * lanes
        for number in range(count * rows * pieces):
            line, piece = divmod(number, pieces)
            image, row = divmod(line, rows)
            y = row * window.row_stride - window.top + down * window.row_dilation
            if not 0 <= y < images.shape[2]:
                continue
            begin, finish = columns * piece // pieces, columns * (piece + 1) // pieces
            for column in range(begin, finish):
                grad = load_run(grads, (image, channel, row, column), remaining, lanes)
                store(run, (column - begin, 0), grad)
            pixels = image * images.strides[0] + y * images.strides[2]
            pixels += group * inputs * images.itemsize
            for next_input in range(0, inputs, together):
                # The last few are moved back over those before them, and count only the new.
                own = minimum(next_input, inputs - together)
                for across in range(window.columns):
                    left, first, end = columns_meeting(window, across, begin, finish, images)
                    at = pixels + left * images.strides[3] + own * images.itemsize + first * step
                    totals = copies(zero, together)
                    for column in range(first, end):
                        values = splat_each(images, at, images.itemsize, together, lanes)
                        totals = fma_each(values, load(run, (column - begin, 0), lanes), totals)
                        at += step
                    for member, total in enumerate(totals):
                        if own + member >= next_input:
                            place = group, vector, down, across, own + member, 0
                            store(sums, place, load(sums, place, lanes) + total)
