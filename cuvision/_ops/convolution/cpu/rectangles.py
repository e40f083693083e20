"""How the kernels that vectorise along channels walk over a result.

The result is cut into rectangles whose windows have the same taps on the image, so no kernel tests
for padding. A rectangle's pixels are listed in chunks, across rows and images, so that a narrow one
fills its tiles too.
"""

from typing import TypeAlias

from cuvision._core.dtypes import Array
from cuvision._core.windows import Window
from cuvision._cpu.channel_vectors import byte_offset
from cuvision._cpu.jit import as_int64, inline
from cuvision._cpu.simd.memory import load_scalar, store
from cuvision._cpu.simd.vectors import minimum
from cuvision._cpu.windows import column_taps, row_taps

CHUNK = 96  # pixels; tiles of 6 and of 8 divide it
READ, WRITE = range(2)  # the rows of a list of pixels: byte offsets of windows, and of results

Rectangle: TypeAlias = tuple[int, int, int, int]  # (first row, end row, first column, end column)
# The terms of a window that are on the image: (first term, runs, terms between runs, run length).
Runs: TypeAlias = tuple[int, int, int, int]


@inline
def fill_term_offsets(images: Array, window: Window, inputs: int, term_offsets: Array) -> None:
    """Where each term lies from its window's corner, in bytes. The terms are [taps, inputs]."""
    for tap in range(window.rows * window.columns):
        ky, kx = divmod(tap, window.columns)
        y, x = ky * window.row_dilation, kx * window.column_dilation
        for input in range(inputs):
            store(term_offsets, (tap * inputs + input,), byte_offset(images, (0, input, y, x)))


@inline
def first_rectangle(images: Array, window: Window, out: Array, widest: int) -> Rectangle:
    zero = as_int64(0)
    return next_rectangle(images, window, out, (zero, zero, zero, out.shape[3]), widest)


@inline
def next_rectangle(
    images: Array, window: Window, out: Array, previous: Rectangle, widest: int
) -> Rectangle:
    """The next one in reading order, of up to `widest` columns. At the end it lies below `out`."""
    (_, _, rows, columns), (top, bottom, _, left) = out.shape, previous
    if left == columns:
        top, bottom, left = bottom, bottom + 1, 0
        down = row_taps(window, top, images)
        while bottom < rows and row_taps(window, bottom, images)[1:] == down[1:]:
            bottom += 1
    across, right = column_taps(window, left, images), left + 1
    stop = minimum(left + widest, columns)
    while right < stop and column_taps(window, right, images)[1:] == across[1:]:
        right += 1
    return top, bottom, left, right


@inline
def terms_inside(images: Array, window: Window, rectangle: Rectangle, inputs: int) -> Runs:
    down, across = row_taps(window, rectangle[0], images), column_taps(window, rectangle[2], images)
    step, length = window.columns * inputs, (across[2] - across[1]) * inputs
    first, count = down[1] * step + across[1] * inputs, down[2] - down[1]
    return (first, 1, step, count * length) if length == step else (first, count, step, length)


@inline
def pixels_in(rectangle: Rectangle, out: Array) -> int:
    top, bottom, left, right = rectangle
    return len(out) * (bottom - top) * (right - left)


@inline
def list_pixels(
    images: Array, window: Window, out: Array, rectangle: Rectangle, start: int, offsets: Array
) -> int:
    """Fill [2, `CHUNK`] `offsets` from the rectangle's pixel `start` on. Return how many there are.

    A last tile is filled up with the first pixel.
    """
    top, bottom, left, right = rectangle
    line, column = divmod(start, right - left)
    image, row = divmod(line, bottom - top)
    row, column = row + top, column + left
    listed = minimum(pixels_in(rectangle, out) - start, CHUNK)
    for pixel in range(listed):
        y, x = row * window.row_stride - window.top, column * window.column_stride - window.left
        store(offsets, (READ, pixel), byte_offset(images, (image, 0, y, x)))
        store(offsets, (WRITE, pixel), byte_offset(out, (image, 0, row, column)))
        column += 1
        if column == right:
            row, column = row + 1, left
            if row == bottom:
                image, row = image + 1, top
    for spare in range(listed, CHUNK):
        store(offsets, (READ, spare), load_scalar(offsets, (READ, 0)))
        store(offsets, (WRITE, spare), load_scalar(offsets, (WRITE, 0)))
    return int(listed)
