"""Launches ``box_iou.cu``."""

from typing import NamedTuple

from cuvision._core.boxes import IOS, Comparison
from cuvision._core.dtypes import FLOAT32, Array
from cuvision._gpu.boxes import box_layout, shape_options
from cuvision._gpu.loader import (
    MOST_BLOCKS_X,
    MOST_BLOCKS_YZ,
    blocks_for,
    capped_grid,
    is_transposed,
    load_kernel,
    steps_of,
)
from cuvision._gpu.sources import Options, constant

_THREADS = constant("box_iou", "THREADS")
_ROWS_PER_THREAD = 16  # enough to repay reading its column's box


class Table(NamedTuple):
    image_step: int
    row_step: int
    column_step: int
    rows: int
    columns: int
    tile_rows: int
    column_bits: int


def box_iou(first: Array, second: Array, out: Array, comparison: Comparison) -> None:
    """From [B, N, K] and [B, M, K], fill `out`: [B, N, M], or [B, N] for paired boxes."""
    options = {**shape_options(first), "PENALISED": int(comparison.metric > IOS)}
    if out.ndim == 2:
        for start in range(0, out.size, MOST_BLOCKS_X * _THREADS):
            load_kernel("box_iou", "paired", **options)(
                capped_grid(blocks_for(out.size - start, _THREADS)), (_THREADS,),
                first, box_layout(first, comparison.format),
                second, box_layout(second, comparison.format),
                comparison.metric, start, out.size, out.shape[1], *steps_of(out),
                out, out.dtype == FLOAT32,
            )  # fmt: skip
    elif is_transposed(out):  # every metric is symmetric
        _pairwise(second, first, out.swapaxes(1, 2), comparison, options)
    else:
        _pairwise(first, second, out, comparison, options)


def _pairwise(
    first: Array, second: Array, out: Array, comparison: Comparison, options: Options
) -> None:
    batch, rows, columns = out.shape
    column_bits = (min(columns, _THREADS) - 1).bit_length()
    tile_rows = min(_ROWS_PER_THREAD * (_THREADS >> column_bits), _THREADS)
    tiles = blocks_for(rows, tile_rows) * blocks_for(columns, 1 << column_bits)
    if tiles > MOST_BLOCKS_X:
        for half in (slice(rows // 2), slice(rows // 2, None)):
            _pairwise(first[:, half], second, out[:, half], comparison, options)
        return
    table = Table._make((*steps_of(out), rows, columns, tile_rows, column_bits))
    launch = load_kernel("box_iou", "pairwise", **options)
    for image in range(0, batch, MOST_BLOCKS_YZ):
        launch(
            (tiles, min(batch - image, MOST_BLOCKS_YZ)), (_THREADS,),
            first[image:], box_layout(first, comparison.format),
            second[image:], box_layout(second, comparison.format),
            comparison.metric, comparison.eps, table, out[image:], out.dtype == FLOAT32,
        )  # fmt: skip
