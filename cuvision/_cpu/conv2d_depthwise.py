"""Direct convolution where each channel has one filter of its own."""

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.blocks import Block
from cuvision._core.convolutions import Convolution
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.windows import Window
from cuvision._cpu.channels import lanes_for_run, load_run, store_run
from cuvision._cpu.jit import Input, Output, Static, kernel
from cuvision._cpu.planes import FILTER, Terms, slide_over_planes, suits_planes
from cuvision._cpu.simd import fma
from cuvision._cpu.windows import for_each_block, pixels_from, row_taps, vector_at

_MOST_LANES = 16  # four sums of these leave half of AVX2's registers free


def convolve_depthwise(convolution: Convolution, bias: Array | None, out: Array) -> None:
    images, weight, window, _ = convolution
    real = compute_dtype(out.dtype)
    weight = weight.astype(real, copy=False)
    bias = np.zeros(len(weight), real) if bias is None else bias
    if suits_planes(images, window, out):
        slide_over_planes(images, window, FILTER, Terms(weight.ravel(), bias), out)
        return
    filters = aligned_empty((window.taps + 1, len(weight)), real)
    filters[:-1], filters[-1] = weight.reshape(len(weight), -1).T, bias

    def work(source: Array, read: Block, room: Array, block: Block) -> None:
        own, lanes = filters[:, block.channels], min(lanes_for_run(room.shape[1]), _MOST_LANES)
        _filter_pixels(source, window.between(read, block), own, room, lanes)

    for_each_block(work, images, window.read_by, out, 0.06 * out.size * window.taps)


@kernel
def _filter_pixels(
    images: Input, window: Window, filters: Input, out: Output, lanes: Static
) -> None:
    """`filters` are [tap, channel], and end with the bias."""
    (count, channels, rows, columns), steps = out.shape, images.strides
    for line in range(count * rows):
        image, row = divmod(line, rows)
        top, first_row, row_stop = row_taps(window, row, images)
        column = 0
        while column < columns:
            left, first, end, pixels, step = pixels_from(window, column, columns, images)
            for next_channel in range(0, channels, lanes):
                channel, remaining = vector_at(next_channel, channels, lanes)
                start = image * steps[0] + channel * images.itemsize
                a = b = c = d = load_run(filters, (len(filters) - 1, channel), remaining, lanes)
                for down in range(first_row, row_stop):
                    read = start + (top + down * window.row_dilation) * steps[2]
                    for across in range(first, end):
                        at = read + (left + across * window.column_dilation) * steps[3]
                        tap = down * window.columns + across
                        weights = load_run(filters, (tap, channel), remaining, lanes)
                        a = fma(load_run(images, at, remaining, lanes), weights, a)
                        b = fma(load_run(images, at + step, remaining, lanes), weights, b)
                        c = fma(load_run(images, at + 2 * step, remaining, lanes), weights, c)
                        d = fma(load_run(images, at + 3 * step, remaining, lanes), weights, d)
                for pixel in range(pixels):
                    at_out = image, channel, row, column + pixel
                    store_run(out, at_out, remaining, (a, b, c, d)[pixel], lanes)
            column += pixels
