"""Bands of a result's rows, for window kernels that vectorise along the columns.

The input rows that a band reads are copied into a slab, with their padding. Each line of the slab
is de-interleaved by the column stride into *phases*, so that one vector load reads the same tap of
adjacent windows.
"""

import functools
from typing import NamedTuple, TypeAlias

import numpy as np

from cuvision._core.dtypes import Array, DType, compute_dtype_for
from cuvision._core.windows import Pair, Window
from cuvision._cpu.jit import inline
from cuvision._cpu.simd.memory import load, store, zero_of
from cuvision._cpu.simd.vectors import Vector, deinterleave, maximum, minimum, splat, where
from cuvision._cpu.windows import has_dense_channels

MIN_BAND_LANES, MAX_BAND_LANES = 8, 16
ROWS = 4  # result rows that a kernel computes at once
_WIDE_LANES = 32
# How `fill_line` combines its rows.
MAX_OF_ROWS, SUM_OF_ROWS, _COPY_ROW = range(3)
_SLAB_BYTES = 1 << 13  # unless the window needs more
_MAX_SLAB_BYTES = 8 << 20

# A band: (image, channel, first row, end row).
Band: TypeAlias = tuple[int, int, int, int]
# Rows of an image: (byte offset of the first row, row step in bytes, row count).
Source: TypeAlias = tuple[int, int, int]


class Banding(NamedTuple):
    """How planes of a result are cut into bands, and what their slabs are padded with."""

    rows: int
    columns: int
    band_rows: int
    bands: int  # per plane
    padding: float


class SlabLayout(NamedTuple):
    """How a window slides over planar images, one band at a time."""

    window: Window
    banding: Banding
    slab_shape: tuple[int, int, int]  # (lines, phases, length of a phase)
    tap_offsets: Array  # each tap's byte offset in the slab, for the first window
    compute_dtype: DType

    @property
    def lanes(self) -> int:
        return MAX_BAND_LANES if self.banding.columns >= MAX_BAND_LANES else MIN_BAND_LANES

    def bands_in(self, images: Array) -> int:
        return int(len(images) * images.shape[1] * self.banding.bands)

    def new_slab(self) -> Array:
        # A spare line at each end keeps two threads' slabs from sharing a cache line.
        lines, *line = self.slab_shape
        return np.full((lines + 2, *line), self.banding.padding, self.compute_dtype)[1:-1]


def plan_slab(
    images: Array, window: Window, out: Array, padding: float, tile_rows: int = ROWS
) -> SlabLayout | None:
    """Plan the bands of `out`, or return None if the band kernels do not suit the call.

    They need planar images, rows that fill a vector, and a slab that is not mostly padding. A band
    has a multiple of `tile_rows`.
    """
    is_planar = out.strides[3] == out.itemsize and (
        images.shape[1] == 1 or not has_dense_channels(images)
    )
    if out.shape[3] < MIN_BAND_LANES or not is_planar:
        return None
    sizes = images.shape[2:], out.shape[2:]
    return _lay_out(
        window, *sizes, compute_dtype_for(images.dtype), padding, tile_rows, _SLAB_BYTES
    )


@functools.lru_cache(maxsize=256)
def _lay_out(
    window: Window, input_size: Pair, size: Pair, compute_dtype: DType, padding: float,
    tile_rows: int, slab_bytes: int,
) -> SlabLayout | None:  # fmt: skip
    (height, width), (rows, columns) = input_size, size
    (row_span, column_span), (row_stride, column_stride) = window.spans, window.strides
    length = columns + (column_span - 1) // column_stride
    line_bytes = column_stride * length * compute_dtype.itemsize
    # Make bands tall enough that consecutive slabs have few lines in common.
    band_rows = max(slab_bytes // line_bytes, 3 * (row_span - row_stride)) // row_stride
    band_rows = (min(band_rows, rows - 1) // tile_rows + 1) * tile_rows
    lines = (band_rows - 1) * row_stride + row_span
    # Padding or a dilation far larger than the image would make a slab mostly padding.
    is_sparse = lines > 4 * height + 64 or column_stride * length > 4 * width + 64
    if is_sparse or lines * line_bytes > _MAX_SLAB_BYTES:
        return None
    shifts, phases = np.divmod(np.arange(0, column_span, window.column_dilation), column_stride)
    starts = np.arange(0, row_span, window.row_dilation) * line_bytes
    tap_offsets = np.add.outer(starts, (phases * length + shifts) * compute_dtype.itemsize).ravel()
    banding = Banding(rows, columns, band_rows, -(-rows // band_rows), padding)
    return SlabLayout(window, banding, (lines, column_stride, length), tap_offsets, compute_dtype)


@inline
def band_at(banding: Banding, number: int, images: Array) -> Band:
    """Band `number`, where bands are numbered across all the planes of the batch."""
    plane, band = divmod(number, banding.bands)
    image, channel = divmod(plane, images.shape[1])
    first = band * banding.band_rows
    return image, channel, first, minimum(first + banding.band_rows, banding.rows)


@inline
def start_of_row(images: Array, band: Band, y: int) -> int:
    return int(band[0] * images.strides[0] + band[1] * images.strides[1] + y * images.strides[2])


@inline
def fill_slab(images: Array, window: Window, banding: Banding, band: Band, slab: Array) -> None:
    """Copy the input rows that `band` reads into `slab`, with padding for rows off the image."""
    _, _, first, end = band
    top = first * window.row_stride - window.top
    lines = (end - 1 - first) * window.row_stride + (window.rows - 1) * window.row_dilation + 1
    for line in range(lines):
        source = start_of_row(images, band, top + line), 0, int(0 <= top + line < images.shape[2])
        fill_line(images, source, window, banding, slab, line, _COPY_ROW)


@inline
def pooled(total: Vector, values: Vector, method: int) -> Vector:
    """Combine `values` into `total`: a maximum that propagates NaN, or a sum."""
    if method == MAX_OF_ROWS:
        return where(values != values, values, maximum(values, total))
    return total + values


@inline
def fill_line(
    images: Array, source: Source, window: Window, banding: Banding, slab: Array, line: int,
    method: int,
) -> None:  # fmt: skip
    """Pool the `source` rows by `method`, and de-interleave the result into a line of `slab`.

    The padding columns are left as they are. With no rows, the whole line becomes padding.
    """
    _, stride, length = slab.shape
    first, end = maximum(-window.left, 0), minimum(images.shape[3], stride * length - window.left)
    is_dense = images.strides[3] == images.itemsize and stride <= 2
    _, _, rows = source
    if rows == 0:
        padding, size = splat(zero_of(slab), MIN_BAND_LANES) + banding.padding, slab.strides[0]
        for at in range(0, size, MIN_BAND_LANES * slab.itemsize):
            store(slab, line * size + minimum(at, size - MIN_BAND_LANES * slab.itemsize), padding)
    elif is_dense and end - first >= _WIDE_LANES:
        _fill_line_vectorised(
            images, source, (first, end, window.left), slab, line, method, _WIDE_LANES
        )
    elif is_dense and end - first >= MIN_BAND_LANES:
        _fill_line_vectorised(
            images, source, (first, end, window.left), slab, line, method, MIN_BAND_LANES
        )
    else:
        position, phase = divmod(first + window.left, stride)
        for x in range(first, end):
            pixel = _load_pooled(images, source, x * images.strides[3], method, 1)
            store(slab, (line, phase, position), pixel)
            position, phase = (position, phase + 1) if phase + 1 < stride else (position + 1, 0)


@inline
def _fill_line_vectorised(
    images: Array, source: Source, columns: tuple[int, int, int], slab: Array, line: int,
    method: int, lanes: int,
) -> None:  # fmt: skip
    """`fill_line` for dense rows, at stride 1 or 2. `columns` is (first, end, left padding)."""
    first, end, left = columns
    for next_x in range(first, end, lanes):
        x = minimum(next_x, end - lanes)
        run = _load_pooled(images, source, x * images.itemsize, method, lanes)
        if slab.shape[1] == 1:
            store(slab, (line, 0, x + left), run)
        else:
            for parity, pixels in enumerate(deinterleave(run, 2)):
                store(slab, (line, (x + left + parity) & 1, (x + left + parity) >> 1), pixels)


@inline
def _load_pooled(images: Array, source: Source, shift: int, method: int, lanes: int) -> Vector:
    """Load a vector from `shift` bytes into each `source` row, and pool them by `method`."""
    start, step, count = source
    total = load(images, start + shift, lanes)
    for row in range(1, 1 if method == _COPY_ROW else count):
        total = pooled(total, load(images, start + shift + row * step, lanes), method)
    return total
