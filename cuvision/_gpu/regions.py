"""The launch side of ``regions.cuh``: boxes in any of their forms, with no copy from the host."""

from collections import defaultdict
from typing import NamedTuple

import cupy

from cuvision._core.devices import converted
from cuvision._core.dtypes import Array, DType, is_float
from cuvision._core.regions import Regions, count_regions
from cuvision._gpu.loader import blocks_for, load_kernel, steps_of, type_name
from cuvision._gpu.sources import constant

_THREADS = constant("join_boxes", "THREADS")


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
    table = cupy.empty((count_regions(per_image), width + 1), real)
    per_image = [boxes if is_float(boxes.dtype) else boxes.astype(real) for boxes in per_image]
    by_dtype = defaultdict(list)
    first_row = 0
    for image, boxes in enumerate(per_image):
        if length := len(boxes):
            by_dtype[boxes.dtype].append(
                (boxes.data.ptr, *steps_of(boxes), length, image, first_row)
            )
            first_row += length
    most = constant("join_boxes", "MOST_SOURCES")
    for dtype, entries in by_dtype.items():
        launch = load_kernel("join_boxes", "join_boxes", BOX=type_name(dtype), REAL=type_name(real))
        for start in range(0, len(entries), most):
            group = entries[start : start + most]
            unused = (0,) * (most - len(group))
            sources = Sources(*(column + unused for column in zip(*group, strict=True)))
            grid = (blocks_for(max(sources.length), _THREADS), len(group))
            launch(grid, (_THREADS,), sources, width, table)
    return table
