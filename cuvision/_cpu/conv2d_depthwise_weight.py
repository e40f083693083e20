"""The gradient of depthwise filters. Each weight's sum is one task's, and in the pixels' order."""

import functools

import numpy as np

from cuvision._core.convolutions import Convolution
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.staging import copy_images
from cuvision._core.windows import Window
from cuvision._cpu.bands import Banding, band_at, fill_slab, plan_sliding
from cuvision._cpu.channels import lanes_for_run, load_run, store_run
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Static, kernel
from cuvision._cpu.memory import load, peek, store, zero_of
from cuvision._cpu.simd import fma, lane_numbers, lane_sum, minimum, splat, where
from cuvision._cpu.threads import spread
from cuvision._cpu.windows import columns_meeting, staged


def depthwise_weight_gradient(convolution: Convolution, grads: Array, out: Array) -> None:
    images, _, window, _ = convolution
    sums = np.zeros((window.taps, len(out)), compute_dtype(out.dtype))
    cost = 0.06 * grads.size * window.taps
    if sliding := plan_sliding(images, window, grads, 0):

        def work(start: int, stop: int) -> None:
            arrays = sliding.places, sliding.new_slab(), grads, sums
            _sum_planes(images, window, sliding.banding, *arrays, sliding.lanes, start, stop)

        spread(work, 0, len(out), cost)
    else:
        lanes = lanes_for_run(len(out))
        summed = functools.partial(_sum_pixels, staged(images), window, staged(grads), sums, lanes)
        spread(summed, 0, -(-len(out) // lanes) * window.rows, cost)
    copy_images(sums.T.reshape(out.shape), out)


@kernel
def _sum_planes(
    images: Input,
    window: Window,
    banding: Banding,
    places: DenseInput,
    slab: DenseOutput,
    grads: Input,
    sums: DenseOutput,
    lanes: Static,
    start: int,
    stop: int,
) -> None:
    """Channels [start, stop)."""
    zero, taps, columns = splat(zero_of(sums), lanes), len(places), banding.columns
    # A row's last vector is moved back over the one before it, and only its new lanes count.
    is_new = lane_numbers(lanes) >= -columns % lanes
    for channel in range(start, stop):
        for item in range(len(images) * banding.bands):
            image, own = divmod(item, banding.bands)
            band = band_at(
                banding, (image * images.shape[1] + channel) * banding.bands + own, images
            )
            fill_slab(images, window, banding, band, slab)
            first_row, row_stop = band[2:]
            for tap in range(0, taps, 3):
                to_a, to_b = peek(places, (tap,)), peek(places, (minimum(tap + 1, taps - 1),))
                to_c = peek(places, (minimum(tap + 2, taps - 1),))
                a = b = c = zero
                for row in range(first_row, row_stop):
                    line = (row - first_row) * window.row_stride * slab.strides[0]
                    grad = load(grads, (image, channel, row, columns - lanes), lanes)
                    at = line + (columns - lanes) * slab.itemsize
                    row_a = where(is_new, load(slab, at + to_a, lanes) * grad, 0)
                    row_b = where(is_new, load(slab, at + to_b, lanes) * grad, 0)
                    row_c = where(is_new, load(slab, at + to_c, lanes) * grad, 0)
                    for column in range(0, columns - lanes, lanes):
                        grad = load(grads, (image, channel, row, column), lanes)
                        at = line + column * slab.itemsize
                        row_a = fma(load(slab, at + to_a, lanes), grad, row_a)
                        row_b = fma(load(slab, at + to_b, lanes), grad, row_b)
                        row_c = fma(load(slab, at + to_c, lanes), grad, row_c)
                    a, b, c = a + row_a, b + row_b, c + row_c
                for member, total in enumerate((a, b, c)):
                    if tap + member < taps:
                        place = tap + member, channel
                        store(sums, place, peek(sums, place) + lane_sum(total))


@kernel
def _sum_pixels(
    images: Input,
    window: Window,
    grads: Input,
    sums: DenseOutput,
    lanes: Static,
    start: int,
    stop: int,
) -> None:
    """Rows of taps [start, stop), counted through the vectors of channels."""
    count, channels, rows, columns = grads.shape
    for item in range(start, stop):
        vector, down = divmod(item, window.rows)
        channel, remaining = vector * lanes, channels - vector * lanes
        for line in range(count * rows):
            image, row = divmod(line, rows)
            y = row * window.row_stride - window.top + down * window.row_dilation
            for across in range(window.columns if 0 <= y < images.shape[2] else 0):
                left, first, end = columns_meeting(window, across, 0, columns, images)
                total = splat(zero_of(sums), lanes)
                for column in range(first, end):
                    grad = load_run(grads, (image, channel, row, column), remaining, lanes)
                    at = image, channel, y, left + column * window.column_stride
                    total = fma(grad, load_run(images, at, remaining, lanes), total)
                own = down * window.columns + across, channel
                store_run(
                    sums, own, remaining, load_run(sums, own, remaining, lanes) + total, lanes
                )
