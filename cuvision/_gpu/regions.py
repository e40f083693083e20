"""The launch side of ``regions.cuh``: boxes in any of their forms, with no copy from the host."""

import functools
from collections import defaultdict
from typing import NamedTuple

from cuvision._core.devices import converted, new_array
from cuvision._core.dtypes import Array, DType, is_float
from cuvision._core.regions import Regions, count_regions
from cuvision._gpu.loader import blocks_for, load_kernel, steps_of, type_name
from cuvision._gpu.sources import constant

_THREADS = constant("join_boxes", "THREADS")
_MOST_SOURCES = constant("join_boxes", "MOST_SOURCES")


class Boxes(NamedTuple):
    image_step: int
    box_step: int
    column_step: int
    per_image: int


class Sources(NamedTuple):
    address: tuple[int, ...]
    box_step: tuple[int, ...]
    column_step: tuple[int, ...]
    length: tuple[int, ...]
    image: tuple[int, ...]
    first_row: tuple[int, ...]


def as_one_array(regions: Regions, real: DType) -> Array:
    return _join(regions, real) if isinstance(regions, list) else converted(regions, real)


def describe_boxes(corners: Array) -> Boxes:
    *image_step, box_step, column_step = steps_of(corners)
    if image_step:
        return Boxes(image_step[0], box_step, column_step, corners.shape[1])
    return Boxes(0, box_step, column_step, 0)


def _join(per_image: list[Array], real: DType) -> Array:
    width = per_image[0].shape[1]
    table = new_array(per_image[0], (count_regions(per_image), width + 1), real)
    by_dtype = defaultdict(list)
    first_row = 0
    for image, given in enumerate(per_image):
        if length := len(given):
            boxes = given if is_float(given.dtype) else converted(given, real)
            by_dtype[boxes.dtype].append((boxes, *steps_of(boxes), length, image, first_row))
            first_row += length
    for dtype, entries in by_dtype.items():
        launch = load_kernel("join_boxes", "join_boxes", BOX=type_name(dtype), REAL=type_name(real))
        for start in range(0, len(entries), _MOST_SOURCES):
            arrays, *columns = zip(*entries[start : start + _MOST_SOURCES], strict=True)
            describe = functools.partial(_describe_sources, list(map(_padded, columns)))
            sources = table.plan.on_addresses(describe, *arrays)
            grid = blocks_for(max(map(len, arrays)), _THREADS), len(arrays)
            launch(grid, (_THREADS,), sources, width, table, also_reads=arrays)
    return table


def _describe_sources(columns: list[tuple[int, ...]], *addresses: int) -> Sources:
    return Sources(_padded(addresses), *columns)


def _padded(column: tuple[int, ...]) -> tuple[int, ...]:
    return column + (0,) * (_MOST_SOURCES - len(column))
