"""The gradient of `unfold`. A thread owns rows of the sums, so their order is always the same."""

import functools

from cuvision._core.dtypes import Array
from cuvision._core.windows import Window
from cuvision._cpu.jit import DenseInput, Output, inline, kernel
from cuvision._cpu.memory import load, peek, store
from cuvision._cpu.threads import spread
from cuvision._cpu.windows import column_taps, has_joined_taps, windows_over

_LANES = 8


def fold(columns: Array, window: Window, sums: Array) -> None:
    """Add [groups, N, rows, columns, taps * channels of a group] into channels-last `sums`."""
    work = functools.partial(_fold_rows, columns, window, sums)
    spread(work, 0, len(sums) * sums.shape[2], 0.3 * columns.size)


@kernel
def _fold_rows(columns: DenseInput, window: Window, sums: Output, start: int, stop: int) -> None:
    groups, count, rows, width, _ = columns.shape
    channels, steps = sums.shape[1] // groups, sums.strides
    tap_bytes, span = channels * sums.itemsize, (window.rows - 1) * window.row_dilation + 1
    is_joined = has_joined_taps(window, sums, channels)
    for line in range(start, stop):
        image, y = divmod(line, sums.shape[2])
        first_row, row_stop = windows_over(y + window.top, span, window.row_stride, rows)
        for row in range(first_row, row_stop):
            down, between = divmod(y + window.top - row * window.row_stride, window.row_dilation)
            for group in range(0 if between else groups):
                write = image * steps[0] + group * tap_bytes + y * steps[2]
                for column in range(width):
                    left, first, end = column_taps(window, column, sums)
                    pixel = ((group * count + image) * rows + row) * width + column
                    taps = end - first if is_joined and end > first else 1
                    for across in range(first, end, taps):
                        read = ((pixel * window.rows + down) * window.columns + across) * tap_bytes
                        at = write + (left + across * window.column_dilation) * steps[3]
                        _add_run(columns, read, sums, at, taps * tap_bytes)


@inline
def _add_run(source: Array, read: int, target: Array, write: int, size: int) -> None:
    step = _LANES * source.itemsize
    whole = size - size % step
    for at in range(0, whole, step):
        total = load(target, write + at, _LANES) + load(source, read + at, _LANES)
        store(target, write + at, total)
    for at in range(whole, size, source.itemsize):
        store(target, write + at, peek(target, write + at) + peek(source, read + at))
