"""Launches ``fit_matrix.cu``."""

from typing import NamedTuple

from cuvision._core.devices import converted
from cuvision._core.dtypes import Array, exact_float_dtype, storage_of
from cuvision._gpu.loader import ceil_div, element_strides, load_kernel
from cuvision._gpu.sources import constant
from cuvision._ops.frames.fits import Fit

_SOURCE = "frames/fit_matrix"
_THREADS = constant(_SOURCE, "THREADS")


class PointLayout(NamedTuple):
    set_step: int
    point_step: int
    axis_step: int
    count: int  # type: ignore[assignment]
    storage: int


def fit_matrix(fit: Fit, source: Array, target: Array, out: Array) -> None:
    load_kernel(_SOURCE)(
        (ceil_div(len(out), _THREADS),), (_THREADS,), fit, *_describe_points(source),
        *_describe_points(target), len(out), out, element_strides(out)[0],
    )  # fmt: skip


def _describe_points(points: Array) -> tuple[Array, PointLayout]:
    points = converted(points, exact_float_dtype(points.dtype))
    return points, PointLayout._make(
        (*element_strides(points), points.shape[1], storage_of(points))
    )
