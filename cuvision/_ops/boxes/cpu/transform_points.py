"""Moving points by matrices. The twin of ``transform_points.cu``."""

import functools

import numpy as np

from cuvision._core.devices import broadcast_to
from cuvision._core.dtypes import Array
from cuvision._core.matrices import MatrixTransform, prepare_matrices_on_host
from cuvision._cpu.jit import DenseOutput, Input, kernel
from cuvision._cpu.simd.memory import gather, scatter
from cuvision._cpu.simd.vectors import lane_numbers, minimum, where
from cuvision._cpu.threads import parallel_for
from cuvision._ops.boxes.cpu.transform_boxes import move_point

_LANES = 8


def transform_points(points: Array, mapping: MatrixTransform, out: Array) -> None:
    """Fill [B, N, K] `out`. Either the points or the matrices may have a batch of 1."""
    batch, count, _ = out.shape
    matrices = broadcast_to(prepare_matrices_on_host(mapping, out.dtype), (batch, 9))
    work = functools.partial(_transform, broadcast_to(points, out.shape), matrices, out)
    parallel_for(work, 0, batch * -(-count // _LANES), out.size)


@kernel
def _transform(points: Input, matrices: Input, out: DenseOutput, start: int, stop: int) -> None:
    """Move groups [start, stop) of `_LANES` points. Groups are numbered across the whole batch."""
    count = out.shape[1]
    for vector in range(start, stop):
        image, first = divmod(vector, (count + _LANES - 1) // _LANES)
        indices = minimum(lane_numbers(_LANES) + first * _LANES, count - 1)
        sources, targets = indices * points.strides[1], indices * out.strides[1]
        x, y = gather(points, (image, 0, 0), sources, 1), gather(points, (image, 0, 1), sources, 1)
        x, y, _ = move_point((matrices, image), x, y)
        is_finite = x * 0 + y * 0 == 0
        scatter(out, (image, 0, 0), targets, where(is_finite, x, np.nan))
        scatter(out, (image, 0, 1), targets, where(is_finite, y, np.nan))
        for column in range(2, out.shape[2]):
            scatter(
                out, (image, 0, column), targets, gather(points, (image, 0, column), sources, 1)
            )
