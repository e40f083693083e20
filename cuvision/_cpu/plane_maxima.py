"""Where the maxima of planes lie, with a vector along the result's columns."""

from typing import NamedTuple, TypeAlias

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._core.pooling import NO_PIXEL
from cuvision._core.windows import Window
from cuvision._cpu.bands import (
    LEAST_LANES,
    MOST_LANES,
    ROWS,
    Banding,
    Sliding,
    band_at,
    fill_slab,
    load_rows,
    plan_sliding,
    prefetch_next,
)
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, inline, kernel
from cuvision._cpu.memory import peek, store, zero_of
from cuvision._cpu.simd import Vector, cast, lane_numbers, mask_bits, minimum, splat, where
from cuvision._cpu.threads import spread
from cuvision._cpu.windows import column_taps, row_taps

_LANES = LEAST_LANES  # the values and taps of four rows fill half of AVX2's registers
_NO_TAP = -1

# The largest value so far, and how far its pixel lies from its window's first.
Leader: TypeAlias = tuple[Vector, Vector]


class Finding(NamedTuple):
    sliding: Sliding
    offsets: Array  # of each tap's pixel from the first tap's

    def find(self, images: Array, slab: Array, maxima: Array, indices: Array, bands: range) -> None:
        """Fill those bands of `indices`, and of `maxima` unless that is empty."""
        window, banding, _, places, _ = self.sliding
        arrays = places, self.offsets, slab, maxima, indices
        _find(images, window, banding, *arrays, bands.start, bands.stop)


def plan_finding(images: Array, window: Window, indices: Array) -> Finding | None:
    sliding, (tall, wide) = plan_sliding(images, window, indices, -np.inf), window.spans
    if sliding is None or tall * images.shape[3] + wide >= 2**31:
        return None
    rows = np.arange(0, tall, window.row_dilation) * images.shape[3]
    offsets = np.add.outer(rows, np.arange(0, wide, window.column_dilation))
    return Finding(sliding, offsets.astype(np.int32).ravel())


def find_in_planes(images: Array, finding: Finding, maxima: Array, indices: Array) -> None:
    sliding = finding.sliding

    def work(start: int, stop: int) -> None:
        finding.find(images, sliding.new_slab(), maxima, indices, range(start, stop))

    cost = 0.15 * images.size + maxima.size * (0.5 + 0.1 * sliding.window.taps)
    spread(work, 0, sliding.bands_in(images), cost)


@inline
def _challenge(leader: Leader, values: Vector, offset: int) -> Leader:
    """The first of equal values stays, and the last NaN."""
    wins = (values > leader[0]) | (values != values)
    return where(wins, values, leader[0]), where(wins, offset, leader[1])


@inline
def _first_pixel(images: Array, window: Window, row: int, column: int) -> int:
    top, down, row_stop = row_taps(window, row, images)
    left, across, end = column_taps(window, column, images)
    y, x = top + down * window.row_dilation, left + across * window.column_dilation
    return int(y * images.shape[3] + x) if down < row_stop and across < end else NO_PIXEL


@kernel
def _find(
    images: Input,
    window: Window,
    banding: Banding,
    places: DenseInput,
    offsets: DenseInput,
    slab: DenseOutput,
    maxima: Output,
    indices: Output,
    start: int,
    stop: int,
) -> None:
    columns, steps = banding.columns, lane_numbers(_LANES) * window.column_stride - window.left
    nobody = splat(zero_of(slab), _LANES) - np.inf, splat(zero_of(offsets), _LANES) + _NO_TAP
    for number in range(start, stop):
        band = image, channel, first_row, row_stop = band_at(banding, number, images)
        fill_slab(images, window, banding, band, slab)
        for row in range(first_row, row_stop, ROWS):
            line = (row - first_row) * window.row_stride * slab.strides[0]
            for next_column in range(0, columns, _LANES):
                if next_column % MOST_LANES == 0:
                    prefetch_next(images, window, band, row, next_column)
                column = minimum(next_column, columns - _LANES)
                a = b = c = d = nobody
                for tap in range(len(places)):
                    at = line + column * slab.itemsize + peek(places, (tap,))
                    values, offset = load_rows(slab, window, at, _LANES), peek(offsets, (tap,))
                    a, b = _challenge(a, values[0], offset), _challenge(b, values[1], offset)
                    c, d = _challenge(c, values[2], offset), _challenge(d, values[3], offset)
                for own in range(row, minimum(row + ROWS, row_stop)):
                    best, found = (a, b, c, d)[own - row]
                    corner = (own * window.row_stride - window.top) * images.shape[3]
                    corner += column * window.column_stride
                    store(
                        indices, (image, channel, own, column), cast(found, steps) + steps + corner
                    )
                    if maxima.size:
                        store(maxima, (image, channel, own, column), best)
                    # Nothing beat the padding, so the window's first pixel is as large as any.
                    for lane in range(_LANES if mask_bits(found == _NO_TAP) else 0):
                        if mask_bits(found == _NO_TAP) >> lane & 1:
                            first = _first_pixel(images, window, own, column + lane)
                            store(indices, (image, channel, own, column + lane), first)
