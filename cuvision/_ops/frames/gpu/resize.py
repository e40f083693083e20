"""Launches ``resize.cu``."""

from typing import NamedTuple

from cuvision._core.dtypes import FLOAT64, Array, is_float, storage_of
from cuvision._gpu.images import STRIDED_PACK, describe_result
from cuvision._gpu.loader import MAX_BLOCKS_YZ, ceil_div, load_kernel
from cuvision._gpu.sources import constant
from cuvision._ops.frames.filters import Filter, Placement
from cuvision._ops.frames.gpu.frame_table import as_columns, frame_options, frame_tables
from cuvision._ops.frames.inputs import Frames
from cuvision._ops.regions.gpu.roi_table import Boxes, as_one_array, describe_boxes
from cuvision._ops.regions.params import Regions
from cuvision._ops.sampling.gpu.resampling import describe_transform
from cuvision._ops.sampling.pixel_transform import IDENTITY, PixelTransform

_SOURCE = "frames/resize"
_THREADS, _TILE_COLUMNS, _WARPS, _MAX_TILE_ROWS = (
    constant(_SOURCE, name) for name in ("THREADS", "TILE_COLUMNS", "WARPS", "MAX_TILE_ROWS")
)
# Taller tiles reuse their column windows more. Tiles grow only while this many blocks remain.
_FEWEST_BLOCKS = 1024


class Placements(NamedTuple):
    top: tuple[int, ...]
    left: tuple[int, ...]
    rows: tuple[int, ...]
    columns: tuple[int, ...]


class Tiles(NamedTuple):
    rows: int
    columns: int
    across: int
    tile_rows: int
    first_result: int
    box_storage: int
    has_transform: bool


def resize(
    frames: Frames,
    regions: Regions | None,
    placements: list[Placement],
    filter: Filter,
    transform: PixelTransform,
    out: Array,
) -> None:
    corners, boxes, storage = None, Boxes(0, 0, 0, 0), 0
    if regions is not None:
        is_readable = not isinstance(regions, list) and is_float(regions.dtype)
        corners = regions if is_readable else as_one_array(regions, FLOAT64)
        boxes, storage = describe_boxes(corners), storage_of(corners)
    count, _, rows, columns = out.shape
    across = ceil_div(columns, _TILE_COLUMNS)
    rounds = count * across * ceil_div(rows, _WARPS) // _FEWEST_BLOCKS
    tile_rows = min(max(rounds, 1) * _WARPS, _MAX_TILE_ROWS)
    launch = load_kernel(_SOURCE, **frame_options(frames, out))
    terms, layout = (
        describe_transform(transform, frames.batches[0]),
        describe_result(out, STRIDED_PACK),
    )
    for table in frame_tables(frames):
        places = Placements(*as_columns(placements[table.batches]))
        results = table.results(count, is_paired=regions is None)
        for first in results[::MAX_BLOCKS_YZ]:
            grid = across * ceil_div(rows, tile_rows), min(results.stop - first, MAX_BLOCKS_YZ)
            tiles = Tiles(
                rows, columns, across, tile_rows, first, storage, transform is not IDENTITY
            )
            launch(
                grid, (_THREADS,), table.addresses, table.layouts, places, corners, boxes, filter,
                *terms, tiles, out, layout, also_reads=table.arrays,
            )  # fmt: skip
