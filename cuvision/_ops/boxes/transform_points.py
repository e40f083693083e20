"""Moving points, such as keypoints, as `warp` moves their image."""

from collections.abc import Iterator
from typing import Any

from cuvision._core.checks import check_choice, check_flag
from cuvision._core.devices import backend_for, converted, new_result
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import compute_dtype_for
from cuvision._core.matrices import (
    ORIGIN_SHIFTS,
    MatrixTransform,
    as_batch,
    joint_batch,
    take_matrix,
    take_transformed,
)
from cuvision._ops.boxes.formats import as_floats
from cuvision.typing import Array, ArrayLike, Origin


@operation(
    "points",
    "matrix",
    values=("matrix",),
    batching=lambda arguments: "new_batch" if arguments["matrix"].ndim == 2 else "loop",
)
def transform_points(
    points: ArrayLike, matrix: ArrayLike, *, inverse: bool = False, origin: Origin = "corner"
) -> Array:
    """Move points the way that `warp` moves their image, given the same `matrix` and `inverse`.

    So ``inverse=True`` takes the keypoints of a pose model back to the original frame.

    Parameters
    ----------
    points : [..., K] array
        x and y, and then any further columns, such as a visibility, which are passed through.
    matrix : [2, 3] or [3, 3] array, or a batch of either
        As `warp` takes it, with pixel centres on integers. A batch goes with the first axis of
        `points`, and either of the two may have a length of 1. It may be on the host even when
        the points are on a GPU.
    inverse : bool
        True moves the points by the inverse of `matrix`.
    origin : {"corner", "center"}
        Where (0, 0) is: at the image's corner, as for boxes and YOLO's keypoints, or on the first
        pixel's centre, as in OpenCV.

    Returns
    -------
    array
        float32, or float64 if the points are.

    Notes
    -----
    A point that is not finite, or that is on a perspective's horizon, gives NaN, and so does a
    matrix that has no inverse when one is needed. On a GPU the call never syncs with the host.

    Examples
    --------
    >>> import cuvision
    >>> matrix = cuvision.letterbox_matrix((720, 1280), 640)
    >>> cuvision.transform_points([[320, 150, 0.5]], matrix, inverse=True).tolist()
    [[640.0, 20.0, 0.5]]
    """
    spec, taken, transform = _check("transform_points", points, matrix, inverse, origin)
    floats = as_floats(taken)
    result = new_result(floats, spec.shape, compute_dtype_for(floats.dtype))
    if result.size:
        floats = floats.reshape(len(floats), -1, spec.shape[-1])
        launch = backend_for(floats, "boxes.transform_points").transform_points
        launch(floats, transform, result.reshape(-1, *floats.shape[1:]))
    return converted(result, spec.dtype)


@shape_function(transform_points)
def _check(
    op: str, points: Any, matrix: Any, inverse: Any, origin: Any
) -> tuple[ArraySpec, Array, MatrixTransform]:
    """The points are returned with a leading batch axis, which broadcasts with the matrices'."""
    shift = check_choice(op, "origin", origin, ORIGIN_SHIFTS)
    inverts = check_flag(op, "inverse", inverse)
    points = take_transformed(op, "points", points, matrix=matrix)
    if points.shape == (0,):  # an empty list
        points = points.reshape(0, 2)
    if not points.ndim or points.shape[-1] < 2:
        raise ValueError(f"{op}: points must be [..., 2] or wider, got {points.shape}")
    matrices = take_matrix(op, matrix, "points", points)
    if matrices.ndim == 2:
        points, shape = points[None], points.shape
    else:
        points = points if points.ndim > 1 else points[None]
        shape = joint_batch(op, "points", len(points), len(matrices)), *points.shape[1:]
    result = ArraySpec(shape, compute_dtype_for(points.dtype))
    return result, points, MatrixTransform(as_batch(matrices), inverts, shift)


@samples_of(transform_points)
def _samples(data: SampleData) -> Iterator[Arguments]:
    yield arguments(data.values(20, 17, 3), ((0.5, 0, 3), (0, 0.5, 9)), inverse=True)
