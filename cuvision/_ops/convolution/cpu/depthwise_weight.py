"""The weight gradient of a depthwise convolution.

One task sums each weight's terms, in a fixed order, so the thread count changes no result.
"""

import functools

import numpy as np

from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._core.staging import copy_images
from cuvision._core.windows import Window
from cuvision._cpu.channel_vectors import lanes_for_partial, load_partial, store_partial
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Static, kernel
from cuvision._cpu.row_bands import Banding, band_at, fill_slab, plan_slab
from cuvision._cpu.simd.memory import load, load_scalar, store, zero_of
from cuvision._cpu.simd.vectors import fma, lane_numbers, lane_sum, minimum, splat, where
from cuvision._cpu.threads import parallel_for
from cuvision._cpu.windows import columns_with_tap, staged
from cuvision._ops.convolution.cpu.depthwise import is_one_column
from cuvision._ops.convolution.cpu.gradient_blocks import gradient_blocks
from cuvision._ops.convolution.params import Convolution

_TAP_COST = 0.06  # nanoseconds


def depthwise_weight_gradient(convolution: Convolution, grads: Array, out: Array) -> None:
    if is_one_column(grads):
        convolution, grads, out = convolution.transposed(), grads.swapaxes(2, 3), out.swapaxes(2, 3)
    window = convolution.window
    sums = np.zeros((window.taps, len(out)), compute_dtype_for(out.dtype))
    item_cost = _TAP_COST * max(window.taps, lanes_for_partial(len(out)) * window.columns)
    for block in gradient_blocks(convolution, grads, item_cost):
        _add_block(*block, sums)
    copy_images(sums.T.reshape(out.shape), out)


def _add_block(images: Array, window: Window, grads: Array, sums: Array) -> None:
    channels, cost = grads.shape[1], _TAP_COST * grads.size * window.taps
    if slab_layout := plan_slab(images, window, grads, 0):

        def work(start: int, stop: int) -> None:
            arrays = slab_layout.tap_offsets, slab_layout.new_slab(), grads, sums
            _sum_planes(
                images, window, slab_layout.banding, *arrays, slab_layout.lanes, start, stop
            )

        parallel_for(work, 0, channels, cost)
    else:
        lanes = lanes_for_partial(channels)
        arrays = staged(images), window, staged(grads), sums
        sum_items = functools.partial(_sum_pixels, *arrays, lanes)
        parallel_for(sum_items, 0, -(-channels // lanes) * window.rows, cost)


@kernel
def _sum_planes(
    images: Input,
    window: Window,
    banding: Banding,
    tap_offsets: DenseInput,
    slab: DenseOutput,
    grads: Input,
    sums: DenseOutput,
    lanes: Static,
    start: int,
    stop: int,
) -> None:
    """Add channels [start, stop) into `sums`, which is [taps, C], three taps at a time."""
    zero, taps, columns = splat(zero_of(sums), lanes), len(tap_offsets), banding.columns
    # A row's last vector is shifted back to overlap the previous one, so only its new lanes count.
    is_new = lane_numbers(lanes) >= -columns % lanes
    for channel in range(start, stop):
        for item in range(len(images) * banding.bands):
            image, plane_band = divmod(item, banding.bands)
            band = band_at(
                banding, (image * images.shape[1] + channel) * banding.bands + plane_band, images
            )
            fill_slab(images, window, banding, band, slab)
            first_row, row_stop = band[2:]
            for tap in range(0, taps, 3):
                to_a = load_scalar(tap_offsets, (tap,))
                to_b = load_scalar(tap_offsets, (minimum(tap + 1, taps - 1),))
                to_c = load_scalar(tap_offsets, (minimum(tap + 2, taps - 1),))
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
                for later_tap, total in enumerate((a, b, c)):
                    if tap + later_tap < taps:
                        index = tap + later_tap, channel
                        store(sums, index, load_scalar(sums, index) + lane_sum(total))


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
    """Add items [start, stop) into `sums`. An item is one row of taps for a vector of channels."""
    count, channels, rows, columns = grads.shape
    for item in range(start, stop):
        vector, ky = divmod(item, window.rows)
        channel, remaining = vector * lanes, channels - vector * lanes
        for line in range(count * rows):
            image, row = divmod(line, rows)
            y = row * window.row_stride - window.top + ky * window.row_dilation
            for kx in range(window.columns if 0 <= y < images.shape[2] else 0):
                left, first, end = columns_with_tap(window, kx, 0, columns, images)
                total = splat(zero_of(sums), lanes)
                for column in range(first, end):
                    grad = load_partial(grads, (image, channel, row, column), remaining, lanes)
                    at = image, channel, y, left + column * window.column_stride
                    total = fma(grad, load_partial(images, at, remaining, lanes), total)
                index = ky * window.columns + kx, channel
                previous = load_partial(sums, index, remaining, lanes)
                store_partial(sums, index, remaining, previous + total, lanes)
