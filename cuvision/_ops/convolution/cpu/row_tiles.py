"""The direct kernel for planes with few outputs to a group: a vector of a row by those outputs.

So few outputs would leave most lanes of `pixel_tiles` idle. Both kernels sum in the same order.
"""

from cuvision._core.dtypes import Array
from cuvision._core.windows import Window
from cuvision._cpu.channel_vectors import byte_offset
from cuvision._cpu.jit import DenseOutput, Input, Output, Static, inline, kernel
from cuvision._cpu.simd.memory import load, load_scalar, prefetch, splat_each, store
from cuvision._cpu.simd.target import register_bytes
from cuvision._cpu.simd.vectors import fma_each, lane_numbers, minimum
from cuvision._ops.convolution.cpu.panels import Filters
from cuvision._ops.convolution.cpu.rectangles import (
    Runs,
    fill_term_offsets,
    first_rectangle,
    next_rectangle,
    terms_inside,
)

_MOST_OUTPUTS = 8


def convolve_rows(
    images: Array, window: Window, filters: Filters, term_offsets: Array, out: Array
) -> int:
    """Fill the rectangles that suit this kernel, and return the least width of those."""
    # The columns in a tile. Eight outputs' sums then fill half of the registers.
    width = (128 if register_bytes() == 64 else 32) // images.itemsize
    has_few_outputs = filters.lanes <= _MOST_OUTPUTS and filters.panels.shape[1] == 1
    has_dense_rows = images.strides[3] * window.column_stride == images.itemsize
    has_dense_rows &= out.strides[3] == out.itemsize
    if not (has_few_outputs and has_dense_rows and out.shape[3] >= width):
        return int(out.shape[3] + 1)
    _convolve_rows(images, window, filters, term_offsets, out, width)
    return int(width)


@kernel
def _convolve_rows(
    images: Input,
    window: Window,
    filters: Filters,
    term_offsets: DenseOutput,
    out: Output,
    width: Static,
) -> None:
    (count, _, rows, columns), (groups, _, _, inputs, _) = out.shape, filters.panels.shape
    fill_term_offsets(images, window, inputs, term_offsets)
    rectangle = first_rectangle(images, window, out, columns)
    while rectangle[0] < rows:
        top, bottom, left, right = rectangle
        terms = terms_inside(images, window, rectangle, inputs)
        if right - left >= width:
            for line in range(count * groups * (bottom - top)):
                plane, row = divmod(line, bottom - top)
                image, group = divmod(plane, groups)
                for next_column in range(left, right, width):
                    at = image, group, top + row, minimum(next_column, right - width)  # may overlap
                    _fill_tile(images, window, term_offsets, terms, filters, at, out, width)
        rectangle = next_rectangle(images, window, out, rectangle, columns)


@inline
def _fill_tile(
    images: Array, window: Window, term_offsets: Array, terms: Runs, filters: Filters,
    at: tuple[int, int, int, int], out: Array, width: int,
) -> None:  # fmt: skip
    """`at` is (image, group, row, first column)."""
    (image, group, row, column), (first_term, runs, run_step, run_length) = at, terms
    panels, outputs = filters.panels, out.shape[1] // len(filters.panels)
    y, x = row * window.row_stride - window.top, column * window.column_stride - window.left
    corner = byte_offset(images, (image, group * panels.shape[3], y, x))
    panel, each_output = group * panels.strides[0], lane_numbers(filters.lanes) * panels.itemsize
    totals = splat_each(filters.bias, (group, 0, 0), each_output, width)
    for run in range(runs):
        first = first_term + run * run_step
        for term in range(first, first + run_length):
            pixels = load(images, corner + load_scalar(term_offsets, (term,)), width)
            own = panel + term * filters.lanes * panels.itemsize
            totals = fma_each(splat_each(panels, own, each_output, width), pixels, totals)
    for output, total in enumerate(totals):
        if output < outputs:
            write = byte_offset(out, (image, group * outputs + output, row, column))
            store(out, write, total)
            prefetch(out, write + out.strides[2])
