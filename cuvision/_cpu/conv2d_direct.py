"""Direct convolution, with a vector along the result's channels."""

from cuvision._core.allocation import aligned_empty
from cuvision._core.blocks import Block
from cuvision._core.convolutions import Convolution
from cuvision._core.dtypes import Array, DType, compute_dtype
from cuvision._core.windows import Window
from cuvision._cpu.channels import store_run
from cuvision._cpu.conv2d_depthwise import convolve_depthwise
from cuvision._cpu.jit import DenseInput, Input, Output, Static, kernel
from cuvision._cpu.memory import load, splat_each
from cuvision._cpu.simd import copies, fma_each
from cuvision._cpu.windows import for_each_block, has_joined_taps, pixels_from, row_taps

_LEAST_COLUMNS_FOR_EIGHT = 12


def conv2d_direct(
    convolution: Convolution, bias: Array | None, out: Array, multiplies_padding: bool
) -> None:
    """The weights are finite if there is padding, so `multiplies_padding` changes nothing."""
    if convolution.is_depthwise:
        convolve_depthwise(convolution, bias, out)
        return
    images, weight, window, _ = convolution
    filters = arrange_filters(weight, bias, convolution.groups, compute_dtype(out.dtype))

    def work(source: Array, read: Block, room: Array, block: Block) -> None:
        convolve_block(source, window.between(read, block), filters, room)

    cost = 0.03 * out.size * weight[0].size
    for_each_block(work, images, window.read_by, out, cost, mixes_channels=True)


def convolve_block(images: Array, window: Window, filters: Array, out: Array) -> None:
    lanes = filters.shape[3]
    # Eight of AVX2's registers in sums keep it busy.
    sums = 8 if lanes == 8 and out.shape[3] >= _LEAST_COLUMNS_FOR_EIGHT else 4
    _convolve(images, window, filters, out, lanes, sums)


def arrange_filters(weight: Array, bias: Array | None, groups: int, real: DType) -> Array:
    """[group, vector, term, lane]. The terms go by tap, then channel, and end with the bias."""
    outputs, terms = len(weight) // groups, weight[0].size
    lanes = 8 if outputs <= 8 else 16
    filters = aligned_empty((groups, -(-outputs // lanes), terms + 1, lanes), real)
    filters.fill(0)
    by_tap = weight.reshape(groups, outputs, *weight.shape[1:]).transpose(0, 3, 4, 2, 1)
    for vector, first in enumerate(range(0, outputs, lanes)):
        own = filters[:, vector, :, : outputs - first]
        own[:, :terms] = by_tap[..., first : first + lanes].reshape(groups, terms, -1)
        if bias is not None:
            own[:, terms] = bias.reshape(groups, outputs)[:, first : first + lanes]
    return filters


@kernel
def _convolve(
    images: Input, window: Window, filters: DenseInput, out: Output, lanes: Static, sums: Static
) -> None:
    groups, vectors, terms, _ = filters.shape
    count, _, rows, columns = out.shape
    inputs, outputs, steps = images.shape[1] // groups, out.shape[1] // groups, images.strides
    is_joined = has_joined_taps(window, images, inputs)
    for item in range(count * rows * groups * vectors):
        line, part = divmod(item, groups * vectors)
        (image, row), (group, vector) = divmod(line, rows), divmod(part, vectors)
        top, first_row, row_stop = row_taps(window, row, images)
        channel, remaining = group * outputs + vector * lanes, outputs - vector * lanes
        column = 0
        while column < columns:
            column, pixels, step, (left, first, end) = pixels_from(
                window, column, columns, images, sums
            )
            taps = end - first if is_joined and end > first else 1
            totals = copies(load(filters, (group, vector, terms - 1, 0), lanes), sums)
            for down in range(first_row, row_stop):
                read = image * steps[0] + (top + down * window.row_dilation) * steps[2]
                for across in range(first, end, taps):
                    at = read + (left + across * window.column_dilation) * steps[3]
                    at += group * inputs * images.itemsize
                    term = (down * window.columns + across) * inputs
                    for offset in range(taps * inputs):
                        weights = load(filters, (group, vector, term + offset, 0), lanes)
                        totals = fma_each(
                            splat_each(images, at, step, sums, lanes), weights, totals
                        )
                        at += images.itemsize
            for pixel, total in enumerate(totals):
                if pixel < pixels:
                    store_run(out, (image, channel, row, column + pixel), remaining, total, lanes)
            column += pixels
