"""Direct convolution and its weight gradient, vectorised along the result's channels.

For the weight gradient, a task owns one row of taps for a vector of the result's channels, and sums
the pixels in order. So the result does not depend on the number of threads.
"""

import functools

import numpy as np

from cuvision._core.allocation import aligned_empty
from cuvision._core.dtypes import Array, DType, compute_dtype_for
from cuvision._core.image_blocks import Block
from cuvision._core.staging import copy_images
from cuvision._core.windows import Window
from cuvision._cpu.channel_vectors import load_partial, store_partial
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, Static, kernel
from cuvision._cpu.simd.memory import load, local_array, splat_each, store, zero_of
from cuvision._cpu.simd.vectors import copies, fma_each, minimum, splat
from cuvision._cpu.threads import parallel_for
from cuvision._cpu.windows import (
    columns_with_tap,
    for_each_block,
    has_contiguous_taps,
    pixel_group_at,
    row_taps,
    staged,
)
from cuvision._ops.convolution.cpu.depthwise import convolve_depthwise
from cuvision._ops.convolution.cpu.depthwise_weight import depthwise_weight_gradient
from cuvision._ops.convolution.params import Convolution

_MIN_COLUMNS_FOR_EIGHT = 12  # narrower rows are computed four pixels at a time, not eight
_ACCUMULATOR_LANES = 64  # in all of the weight gradient's accumulators: eight AVX2 registers
# The weight gradient takes a row in pieces of up to this many columns. With many channels, a row's
# pixels map to only a few sets of the L1 cache, and would evict each other.
_PIECE_COLUMNS = 48


def _lanes_for(outputs: int) -> int:
    """The vector width for a group of `outputs` channels."""
    return 8 if outputs <= 8 else 16


def conv2d_direct(
    convolution: Convolution, bias: Array | None, out: Array, multiplies_padding: bool
) -> None:
    """Fill `out`. Ignore `multiplies_padding`: where it is set, the caller's weights are finite."""
    if convolution.is_depthwise:
        convolve_depthwise(convolution, bias, out)
        return
    images, weight, window, _ = convolution
    filters = arrange_filters(weight, bias, convolution.groups, compute_dtype_for(out.dtype))

    def work(source: Array, read: Block, target: Array, block: Block) -> None:
        convolve_block(source, window.relative_to(read, block), filters, target)

    cost = 0.03 * out.size * weight[0].size
    for_each_block(work, images, window.input_block, out, cost, mixes_channels=True)


def convolve_block(images: Array, window: Window, filters: Array, out: Array) -> None:
    """Convolve staged images with the `filters` from `arrange_filters`, on the calling thread."""
    lanes = filters.shape[3]
    # It takes eight registers of accumulators to keep AVX2 busy.
    accumulators = 8 if lanes == 8 and out.shape[3] >= _MIN_COLUMNS_FOR_EIGHT else 4
    _convolve(images, window, filters, out, lanes, accumulators)


def arrange_filters(weight: Array, bias: Array | None, groups: int, compute_dtype: DType) -> Array:
    """The filters as [group, vector of outputs, term, lane], padded with zeros to whole vectors.

    The terms are ordered by tap and then by input channel, and the last term is the bias.
    """
    outputs, terms = len(weight) // groups, weight[0].size
    lanes = _lanes_for(outputs)
    filters = aligned_empty((groups, -(-outputs // lanes), terms + 1, lanes), compute_dtype)
    filters.fill(0)
    by_tap = weight.reshape(groups, outputs, *weight.shape[1:]).transpose(0, 3, 4, 2, 1)
    for vector, first in enumerate(range(0, outputs, lanes)):
        panel = filters[:, vector, :, : outputs - first]
        panel[:, :terms] = by_tap[..., first : first + lanes].reshape(groups, terms, -1)
        if bias is not None:
            panel[:, terms] = bias.reshape(groups, outputs)[:, first : first + lanes]
    return filters


@kernel
def _convolve(
    images: Input,
    window: Window,
    filters: DenseInput,
    out: Output,
    lanes: Static,
    accumulators: Static,
) -> None:
    """Fill `out`, a vector of channels by `accumulators` adjacent pixels at a time."""
    groups, vectors, terms, _ = filters.shape
    count, _, rows, columns = out.shape
    inputs, outputs, steps = images.shape[1] // groups, out.shape[1] // groups, images.strides
    is_joined = has_contiguous_taps(window, images, inputs)
    for item in range(count * rows * groups * vectors):
        line, group_vector = divmod(item, groups * vectors)
        (image, row), (group, vector) = divmod(line, rows), divmod(group_vector, vectors)
        top, first_row, row_stop = row_taps(window, row, images)
        channel, remaining = group * outputs + vector * lanes, outputs - vector * lanes
        column = 0
        while column < columns:
            column, pixels, step, (left, first, end) = pixel_group_at(
                window, column, columns, images, accumulators
            )
            taps = end - first if is_joined and end > first else 1
            totals = copies(load(filters, (group, vector, terms - 1, 0), lanes), accumulators)
            for ky in range(first_row, row_stop):
                read = image * steps[0] + (top + ky * window.row_dilation) * steps[2]
                for kx in range(first, end, taps):
                    at = read + (left + kx * window.column_dilation) * steps[3]
                    at += group * inputs * images.itemsize
                    term = (ky * window.columns + kx) * inputs
                    for offset in range(taps * inputs):
                        weights = load(filters, (group, vector, term + offset, 0), lanes)
                        totals = fma_each(
                            splat_each(images, at, step, accumulators, lanes), weights, totals
                        )
                        at += images.itemsize
            for pixel, total in enumerate(totals):
                if pixel < pixels:
                    store_partial(
                        out, (image, channel, row, column + pixel), remaining, total, lanes
                    )
            column += pixels


def conv2d_direct_weight(convolution: Convolution, grads: Array, out: Array) -> None:
    if convolution.is_depthwise:
        depthwise_weight_gradient(convolution, grads, out)
        return
    images, _, window, _ = convolution
    groups, outputs = convolution.groups, len(out) // convolution.groups
    lanes = _lanes_for(outputs)
    vectors = -(-outputs // lanes)
    shape = groups, vectors, window.rows, window.columns, out.shape[1], lanes
    sums = np.zeros(shape, compute_dtype_for(out.dtype))
    arrays = staged(images), window, staged(grads), sums
    accumulators = min(_ACCUMULATOR_LANES // lanes, out.shape[1])
    work = functools.partial(_sum_products, *arrays, lanes, accumulators)
    parallel_for(work, 0, groups * vectors * window.rows, 0.03 * grads.size * out[0].size)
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
    piece_grads = local_array(zero_of(sums), (_PIECE_COLUMNS, lanes))
    pieces = (columns + _PIECE_COLUMNS - 1) // _PIECE_COLUMNS
    for item in range(start, stop):
        group_vector, ky = divmod(item, window.rows)
        group, vector = divmod(group_vector, vectors)
        channel, remaining = group * outputs + vector * lanes, outputs - vector * lanes
        for number in range(count * rows * pieces):
            line, piece = divmod(number, pieces)
            image, row = divmod(line, rows)
            y = row * window.row_stride - window.top + ky * window.row_dilation
            if not 0 <= y < images.shape[2]:
                continue
            begin, finish = columns * piece // pieces, columns * (piece + 1) // pieces
            for column in range(begin, finish):
                grad = load_partial(grads, (image, channel, row, column), remaining, lanes)
                store(piece_grads, (column - begin, 0), grad)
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
                        values = splat_each(images, at, images.itemsize, accumulators, lanes)
                        totals = fma_each(
                            values, load(piece_grads, (column - begin, 0), lanes), totals
                        )
                        at += step
                    for later, total in enumerate(totals):
                        if first_input + later >= next_input:
                            index = group, vector, ky, kx, first_input + later, 0
                            store(sums, index, load(sums, index, lanes) + total)
