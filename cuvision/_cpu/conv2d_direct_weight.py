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
from cuvision._cpu.channels import lanes_for_run, load_run, store_run
from cuvision._cpu.jit import DenseOutput, Input, Static, kernel
from cuvision._cpu.memory import peek, zero_of
from cuvision._cpu.simd import fma, maximum, minimum, splat
from cuvision._cpu.threads import spread
from cuvision._cpu.windows import staged


def conv2d_direct_weight(convolution: Convolution, grads: Array, out: Array) -> None:
    images, _, window, _ = convolution
    groups = convolution.direct_groups
    outputs = len(out) // groups
    lanes = lanes_for_run(outputs)
    sums = np.zeros(out.shape[2:] + out.shape[1::-1], compute_dtype(out.dtype))
    arrays = staged(images), window, staged(grads), sums
    work = functools.partial(_sum_products, *arrays, groups, convolution.is_depthwise, lanes)
    spread(work, 0, groups * -(-outputs // lanes) * window.rows, 0.06 * grads.size * out[0].size)
    copy_images(sums.transpose(3, 2, 0, 1), out)


@kernel
def _sum_products(
    images: Input,
    window: Window,
    grads: Input,
    sums: DenseOutput,
    groups: int,
    is_depthwise: bool,
    lanes: Static,
    start: int,
    stop: int,
) -> None:
    """Add into [kh, kw, channels of a group, O]."""
    count, _, rows, columns = grads.shape
    inputs, outputs, stride = sums.shape[2], sums.shape[3] // groups, window.column_stride
    for item in range(start, stop):
        part, down = divmod(item, window.rows)
        group, vector = divmod(part, (outputs + lanes - 1) // lanes)
        channel, remaining = group * outputs + vector * lanes, outputs - vector * lanes
        for line in range(count * rows):
            image, row = divmod(line, rows)
            y = row * window.row_stride - window.top + down * window.row_dilation
            for across in range(window.columns if 0 <= y < images.shape[2] else 0):
                left = across * window.column_dilation - window.left
                first = maximum((stride - 1 - left) // stride, 0)
                end = minimum((images.shape[3] - left + stride - 1) // stride, columns)
                for own in range(inputs):
                    total = splat(zero_of(sums), lanes)
                    for column in range(first, end):
                        grad = load_run(grads, (image, channel, row, column), remaining, lanes)
                        x = left + column * stride
                        if is_depthwise:
                            pixel = load_run(images, (image, channel, y, x), remaining, lanes)
                        else:
                            pixel = splat(peek(images, (image, group * inputs + own, y, x)), lanes)
                        total = fma(grad, pixel, total)
                    at = down, across, own, channel
                    total += load_run(sums, at, remaining, lanes)
                    store_run(sums, at, remaining, total, lanes)
