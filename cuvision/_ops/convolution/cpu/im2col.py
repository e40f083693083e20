"""`unfold` (im2col) copies a convolution's windows into columns, and `fold` is its gradient.

In `fold` a task owns whole rows of the sums, so the order of the additions is fixed.
"""

import functools

from cuvision._core.dtypes import Array
from cuvision._core.windows import Window
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, inline, kernel
from cuvision._cpu.simd.memory import load, load_scalar, store
from cuvision._cpu.threads import parallel_for
from cuvision._cpu.windows import column_taps, has_contiguous_taps, row_taps, windows_over

_LANES = 8


def unfold(images: Array, window: Window, columns: Array) -> None:
    """From channels-last `images`, fill [groups, N, rows, columns, taps * channels of a group]."""
    lines = columns.size // (columns.shape[3] * columns.shape[4])
    parallel_for(
        functools.partial(_unfold_rows, images, window, columns), 0, lines, 0.2 * columns.size
    )


@kernel
def _unfold_rows(
    images: Input, window: Window, columns: DenseOutput, start: int, stop: int
) -> None:
    groups, count, rows, width, _ = columns.shape
    channels, steps = images.shape[1] // groups, images.strides
    tap_bytes = channels * columns.itemsize
    is_joined = has_contiguous_taps(window, images, channels)
    for line in range(start, stop):
        plane, row = divmod(line, rows)
        group, image = divmod(plane, count)
        top, first_row, row_stop = row_taps(window, row, images)
        for column in range(width):
            left, first, end = column_taps(window, column, images)
            at = (line * width + column) * window.rows * window.columns * tap_bytes
            if (row_stop - first_row) * (end - first) < window.rows * window.columns:
                for position in range(columns.shape[4]):
                    store(columns, at + position * columns.itemsize, 0)
            taps = end - first if is_joined and end > first else 1
            for ky in range(first_row, row_stop):
                y = top + ky * window.row_dilation
                read = image * steps[0] + group * tap_bytes + y * steps[2]
                for kx in range(first, end, taps):
                    pixel = read + (left + kx * window.column_dilation) * steps[3]
                    write = at + (ky * window.columns + kx) * tap_bytes
                    _copy_run(images, pixel, columns, write, taps * tap_bytes)


@inline
def _copy_run(source: Array, read: int, target: Array, write: int, size: int) -> None:
    """Copy `size` bytes from byte `read` of `source` to byte `write` of `target`."""
    step = _LANES * source.itemsize
    if size < step:
        for at in range(0, size, source.itemsize):
            store(target, write + at, load_scalar(source, read + at))
        return
    for at in range(0, size - step, step):
        store(target, write + at, load(source, read + at, _LANES))
    store(target, write + size - step, load(source, read + size - step, _LANES))


def fold(columns: Array, window: Window, sums: Array) -> None:
    """Add [groups, N, rows, columns, taps * channels of a group] into channels-last `sums`."""
    work = functools.partial(_fold_rows, columns, window, sums)
    parallel_for(work, 0, len(sums) * sums.shape[2], 0.3 * columns.size)


@kernel
def _fold_rows(columns: DenseInput, window: Window, sums: Output, start: int, stop: int) -> None:
    groups, count, rows, width, _ = columns.shape
    channels, steps = sums.shape[1] // groups, sums.strides
    tap_bytes, span = channels * sums.itemsize, (window.rows - 1) * window.row_dilation + 1
    is_joined = has_contiguous_taps(window, sums, channels)
    for line in range(start, stop):
        image, y = divmod(line, sums.shape[2])
        first_row, row_stop = windows_over(y + window.top, span, window.row_stride, rows)
        for row in range(first_row, row_stop):
            ky, misses_taps = divmod(y + window.top - row * window.row_stride, window.row_dilation)
            for group in range(0 if misses_taps else groups):
                write = image * steps[0] + group * tap_bytes + y * steps[2]
                for column in range(width):
                    left, first, end = column_taps(window, column, sums)
                    pixel = ((group * count + image) * rows + row) * width + column
                    taps = end - first if is_joined and end > first else 1
                    for kx in range(first, end, taps):
                        read = ((pixel * window.rows + ky) * window.columns + kx) * tap_bytes
                        at = write + (left + kx * window.column_dilation) * steps[3]
                        _add_run(columns, read, sums, at, taps * tap_bytes)


@inline
def _add_run(source: Array, read: int, target: Array, write: int, size: int) -> None:
    """Add the `size` bytes of numbers at byte `read` of `source` into byte `write` of `target`."""
    step = _LANES * source.itemsize
    whole = size - size % step
    for at in range(0, whole, step):
        total = load(target, write + at, _LANES) + load(source, read + at, _LANES)
        store(target, write + at, total)
    for at in range(whole, size, source.itemsize):
        store(target, write + at, load_scalar(target, write + at) + load_scalar(source, read + at))
