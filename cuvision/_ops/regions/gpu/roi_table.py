"""The launch side of ``roi_taps.cuh``: boxes in any of their forms, with no copy from the host."""

import functools
from collections import defaultdict
from typing import NamedTuple

from cuvision._core.devices import converted, new_array
from cuvision._core.dtypes import Array, DType, is_float
from cuvision._gpu.loader import ceil_div, element_strides, load_kernel, type_name
from cuvision._gpu.sources import constant
from cuvision._ops.regions.params import Regions, count_regions

_THREADS = constant("regions/join_boxes", "THREADS")
_MAX_SOURCES = constant("regions/join_boxes", "MAX_SOURCES")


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


def as_one_array(regions: Regions, compute_dtype: DType) -> Array:
    """Boxes as one array of the compute type. A list is joined, with the image index first."""
    return (
        _join(regions, compute_dtype)
        if isinstance(regions, list)
        else converted(regions, compute_dtype)
    )


def describe_boxes(corners: Array) -> Boxes:
    *image_step, box_step, column_step = element_strides(corners)
    if image_step:
        return Boxes(image_step[0], box_step, column_step, corners.shape[1])
    return Boxes(0, box_step, column_step, 0)


def _join(per_image: list[Array], compute_dtype: DType) -> Array:
    width = per_image[0].shape[1]
    table = new_array(per_image[0], (count_regions(per_image), width + 1), compute_dtype)
    by_dtype = defaultdict(list)
    first_row = 0
    for image, image_boxes in enumerate(per_image):
        if length := len(image_boxes):
            boxes = (
                image_boxes
                if is_float(image_boxes.dtype)
                else converted(image_boxes, compute_dtype)
            )
            by_dtype[boxes.dtype].append((boxes, *element_strides(boxes), length, image, first_row))
            first_row += length
    for dtype, entries in by_dtype.items():
        launch = load_kernel(
            "regions/join_boxes", BOX=type_name(dtype), REAL=type_name(compute_dtype)
        )
        for start in range(0, len(entries), _MAX_SOURCES):
            arrays, *columns = zip(*entries[start : start + _MAX_SOURCES], strict=True)
            describe = functools.partial(_describe_sources, list(map(_padded, columns)))
            sources = table.plan.on_addresses(describe, *arrays)
            grid = ceil_div(max(map(len, arrays)), _THREADS), len(arrays)
            launch(grid, (_THREADS,), sources, width, table, also_reads=arrays)
    return table


def _describe_sources(columns: list[tuple[int, ...]], *addresses: int) -> Sources:
    return Sources(_padded(addresses), *columns)


def _padded(column: tuple[int, ...]) -> tuple[int, ...]:
    return column + (0,) * (_MAX_SOURCES - len(column))
