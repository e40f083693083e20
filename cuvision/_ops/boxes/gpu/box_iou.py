"""Launches ``box_iou.cu``."""

from typing import NamedTuple

from cuvision._core.dtypes import FLOAT32, Array
from cuvision._gpu.loader import (
    MAX_BLOCKS_X,
    MAX_BLOCKS_YZ,
    capped_grid,
    ceil_div,
    element_strides,
    is_transposed,
    load_kernel,
)
from cuvision._gpu.sources import Options, constant
from cuvision._ops.boxes.formats import Comparison
from cuvision._ops.boxes.gpu.box_layout import box_layout, shape_options

_THREADS = constant("boxes/box_iou", "THREADS")
_ROWS_PER_THREAD = 16  # enough to amortise the read of a thread's column box


class PairwiseLayout(NamedTuple):
    image_step: int
    row_step: int
    column_step: int
    rows: int
    columns: int
    tile_rows: int
    column_bits: int


class PairedLayout(NamedTuple):
    image_step: int
    pair_step: int
    pairs: int
    per_image: int


def box_iou(first: Array, second: Array, out: Array, comparison: Comparison) -> None:
    """From [B, N, K] and [B, M, K], fill `out`: [B, N, M], or [B, N] for paired boxes."""
    options = {**shape_options(first, comparison.metric), "PENALISED": int(comparison.is_penalised)}
    if out.ndim == 2:
        result = PairedLayout._make((*element_strides(out), out.size, out.shape[1]))
        for start in range(0, out.size, MAX_BLOCKS_X * _THREADS):
            load_kernel("boxes/box_iou", "paired", **options)(
                capped_grid(ceil_div(out.size - start, _THREADS)), (_THREADS,),
                first, box_layout(first, comparison.format),
                second, box_layout(second, comparison.format),
                comparison.metric, start, result, out, out.dtype == FLOAT32,
            )  # fmt: skip
    elif is_transposed(out):
        _pairwise(second, first, out.swapaxes(1, 2), comparison.swapped(), options)
    else:
        _pairwise(first, second, out, comparison, options)


def _pairwise(
    first: Array, second: Array, out: Array, comparison: Comparison, options: Options
) -> None:
    batch, rows, columns = out.shape
    column_bits = (min(columns, _THREADS) - 1).bit_length()
    tile_rows = min(_ROWS_PER_THREAD * (_THREADS >> column_bits), _THREADS)
    tiles = ceil_div(rows, tile_rows) * ceil_div(columns, 1 << column_bits)
    if tiles > MAX_BLOCKS_X:
        for half in (slice(rows // 2), slice(rows // 2, None)):
            _pairwise(first[:, half], second, out[:, half], comparison, options)
        return
    result = PairwiseLayout._make((*element_strides(out), rows, columns, tile_rows, column_bits))
    launch = load_kernel("boxes/box_iou", "pairwise", **options)
    for image in range(0, batch, MAX_BLOCKS_YZ):
        launch(
            (tiles, min(batch - image, MAX_BLOCKS_YZ)), (_THREADS,),
            first[image:], box_layout(first, comparison.format),
            second[image:], box_layout(second, comparison.format),
            comparison.metric, comparison.eps, result, out[image:], out.dtype == FLOAT32,
        )  # fmt: skip
