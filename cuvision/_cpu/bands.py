"""Bands of a result's rows, laid out for kernels that have a vector along its columns.

The rows that a band reads are copied into a slab, with their padding. Each line of it is dealt into
as many phases as the stride, so one tap of adjacent windows is one load.
"""

from typing import NamedTuple, TypeAlias

import numpy as np

from cuvision._core.allocation import CACHE_LINE
from cuvision._core.dtypes import Array, DType, compute_dtype
from cuvision._core.pooling import MAX
from cuvision._core.windows import Window
from cuvision._cpu.jit import inline
from cuvision._cpu.memory import load, prefetch, store, zero_of
from cuvision._cpu.simd import Vector, maximum, minimum, splat, unzip, where
from cuvision._cpu.windows import has_runs

LEAST_LANES, MOST_LANES = 8, 16
ROWS = 4  # of the result, that kernels work on together
_LONG_RUN = 32
_COPY = -1  # a method, beside the poolings', for one row
_SLAB_BYTES = 1 << 13  # unless the window needs more
_MOST_SLAB_BYTES = 8 << 20

# A band's image, channel, first row and the end of its rows.
Band: TypeAlias = tuple[int, int, int, int]
# Rows of an image: the first's byte, the bytes from one to the next, and how many there are.
Source: TypeAlias = tuple[int, int, int]
Rows: TypeAlias = tuple[Vector, Vector, Vector, Vector]


class Banding(NamedTuple):
    """How planes of a result are cut into bands, and what their slabs are padded with."""

    rows: int
    columns: int
    band_rows: int
    bands: int  # to a plane
    padding: float


class Sliding(NamedTuple):
    window: Window
    banding: Banding
    slab_shape: tuple[int, int, int]  # lines, phases, and their length
    places: Array  # each tap's byte in the slab, for the first window
    real: DType

    @property
    def lanes(self) -> int:
        return MOST_LANES if self.banding.columns >= MOST_LANES else LEAST_LANES

    def bands_in(self, images: Array) -> int:
        return int(len(images) * images.shape[1] * self.banding.bands)

    def new_slab(self) -> Array:
        # With a line on either side, or two threads' slabs would share a cache line.
        lines, *line = self.slab_shape
        return np.full((lines + 2, *line), self.banding.padding, self.real)[1:-1]


def plan_sliding(images: Array, window: Window, out: Array, padding: float) -> Sliding | None:
    """None unless these are planes, whose rows fill a vector and whose slabs are mostly in use."""
    rows, columns = out.shape[2:]
    is_planar = out.strides[3] == out.itemsize and (images.shape[1] == 1 or not has_runs(images))
    if columns < LEAST_LANES or not is_planar:
        return None
    real, (tall, wide), (down, across) = compute_dtype(images.dtype), window.spans, window.strides
    length = columns + (wide - 1) // across
    line_bytes = across * length * real.itemsize
    # Bands are long enough that few of a slab's lines were also in the last.
    band_rows = max(_SLAB_BYTES // line_bytes, 3 * (tall - down)) // down
    band_rows = (min(band_rows, rows - 1) // ROWS + 1) * ROWS
    lines = (band_rows - 1) * down + tall
    # Padding or a dilation far beyond the image would make a slab mostly filler.
    is_sparse = lines > 4 * images.shape[2] + 64 or across * length > 4 * images.shape[3] + 64
    if is_sparse or lines * line_bytes > _MOST_SLAB_BYTES:
        return None
    shifts, phases = np.divmod(np.arange(0, wide, window.column_dilation), across)
    starts = np.arange(0, tall, window.row_dilation) * line_bytes
    places = np.add.outer(starts, (phases * length + shifts) * real.itemsize).ravel()
    banding = Banding(rows, columns, band_rows, -(-rows // band_rows), padding)
    return Sliding(window, banding, (lines, across, length), places, real)


@inline
def band_at(banding: Banding, number: int, images: Array) -> Band:
    """Bands are counted through the planes."""
    plane, band = divmod(number, banding.bands)
    image, channel = divmod(plane, images.shape[1])
    first = band * banding.band_rows
    return image, channel, first, minimum(first + banding.band_rows, banding.rows)


@inline
def start_of_row(images: Array, band: Band, y: int) -> int:
    return int(band[0] * images.strides[0] + band[1] * images.strides[1] + y * images.strides[2])


@inline
def fill_slab(images: Array, window: Window, banding: Banding, band: Band, slab: Array) -> None:
    _, _, first, end = band
    top = first * window.row_stride - window.top
    lines = (end - 1 - first) * window.row_stride + (window.rows - 1) * window.row_dilation + 1
    for line in range(lines):
        source = start_of_row(images, band, top + line), 0, int(0 <= top + line < images.shape[2])
        fill_line(images, source, window, banding, slab, line, _COPY)


@inline
def load_rows(slab: Array, window: Window, at: int, lanes: int) -> Rows:
    """One tap of `ROWS` rows. Those past the band's end mean nothing."""
    step = window.row_stride * slab.strides[0]
    first, second = load(slab, at, lanes), load(slab, at + step, lanes)
    return first, second, load(slab, at + 2 * step, lanes), load(slab, at + 3 * step, lanes)


@inline
def prefetch_next(images: Array, window: Window, band: Band, row: int, column: int) -> None:
    """A share of what the next band reads. Else memory would idle while this one is worked on."""
    _, _, first, end = band
    y = (row + end - first) * window.row_stride + (window.rows - 1) * window.row_dilation
    lines = ROWS * minimum(window.row_stride * window.column_stride, 4)
    at = start_of_row(images, band, y - window.top) + column * lines * images.itemsize
    for line in range(lines):
        prefetch(images, at + line * CACHE_LINE)


@inline
def pooled(total: Vector, values: Vector, method: int) -> Vector:
    if method == MAX:
        return where(values != values, values, maximum(values, total))
    return total + values


@inline
def fill_line(
    images: Array, source: Source, window: Window, banding: Banding, slab: Array, line: int,
    method: int,
) -> None:  # fmt: skip
    """Pool some rows, and put each pixel in its phase. The columns of padding stay as they are."""
    _, stride, length = slab.shape
    first, end = maximum(-window.left, 0), minimum(images.shape[3], stride * length - window.left)
    is_dense = images.strides[3] == images.itemsize and stride <= 2
    _, _, rows = source
    if rows == 0:
        padding, size = splat(zero_of(slab), LEAST_LANES) + banding.padding, slab.strides[0]
        for at in range(0, size, LEAST_LANES * slab.itemsize):
            store(slab, line * size + minimum(at, size - LEAST_LANES * slab.itemsize), padding)
    elif is_dense and end - first >= _LONG_RUN:
        _deal_runs(images, source, (first, end, window.left), slab, line, method, _LONG_RUN)
    elif is_dense and end - first >= LEAST_LANES:
        _deal_runs(images, source, (first, end, window.left), slab, line, method, LEAST_LANES)
    else:
        place, phase = divmod(first + window.left, stride)
        for x in range(first, end):
            store(
                slab, (line, phase, place), _read(images, source, x * images.strides[3], method, 1)
            )
            place, phase = (place, phase + 1) if phase + 1 < stride else (place + 1, 0)


@inline
def _deal_runs(
    images: Array, source: Source, columns: tuple[int, int, int], slab: Array, line: int,
    method: int, lanes: int,
) -> None:  # fmt: skip
    """`columns` are the first, their end, and the padding ahead of column 0."""
    first, end, left = columns
    for next_x in range(first, end, lanes):
        x = minimum(next_x, end - lanes)
        run = _read(images, source, x * images.itemsize, method, lanes)
        if slab.shape[1] == 1:
            store(slab, (line, 0, x + left), run)
        else:
            for hand, pixels in enumerate(unzip(run, 2)):
                store(slab, (line, (x + left + hand) & 1, (x + left + hand) >> 1), pixels)


@inline
def _read(images: Array, source: Source, shift: int, method: int, lanes: int) -> Vector:
    start, step, count = source
    total = load(images, start + shift, lanes)
    for row in range(1, 1 if method == _COPY else count):
        total = pooled(total, load(images, start + shift + row * step, lanes), method)
    return total
