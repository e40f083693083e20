"""A convolution's windows, copied into columns."""

import functools

from cuvision._core.dtypes import Array
from cuvision._core.windows import Window
from cuvision._cpu.jit import DenseOutput, Input, inline, kernel
from cuvision._cpu.memory import load, peek, store
from cuvision._cpu.threads import spread
from cuvision._cpu.windows import column_taps, has_joined_taps, row_taps

_LANES = 8


def unfold(images: Array, window: Window, columns: Array) -> None:
    """From channels-last `images`, fill [groups, N, rows, columns, taps * channels of a group]."""
    lines = columns.size // (columns.shape[3] * columns.shape[4])
    spread(functools.partial(_unfold_rows, images, window, columns), 0, lines, 0.2 * columns.size)


@kernel
def _unfold_rows(
    images: Input, window: Window, columns: DenseOutput, start: int, stop: int
) -> None:
    groups, count, rows, width, _ = columns.shape
    channels, steps = images.shape[1] // groups, images.strides
    tap_bytes = channels * columns.itemsize
    is_joined = has_joined_taps(window, images, channels)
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
            for down in range(first_row, row_stop):
                y = top + down * window.row_dilation
                read = image * steps[0] + group * tap_bytes + y * steps[2]
                for across in range(first, end, taps):
                    pixel = read + (left + across * window.column_dilation) * steps[3]
                    write = at + (down * window.columns + across) * tap_bytes
                    _copy_run(images, pixel, columns, write, taps * tap_bytes)


@inline
def _copy_run(source: Array, read: int, target: Array, write: int, size: int) -> None:
    step = _LANES * source.itemsize
    if size < step:
        for at in range(0, size, source.itemsize):
            store(target, write + at, peek(source, read + at))
        return
    for at in range(0, size - step, step):
        store(target, write + at, load(source, read + at, _LANES))
    store(target, write + size - step, load(source, read + size - step, _LANES))
