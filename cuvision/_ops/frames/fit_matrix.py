"""The matrix that takes one set of points onto another."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cuvision._core.arrays import take_named_arrays, unwrap_float
from cuvision._core.batch_views import batch_views
from cuvision._core.checks import check_choice
from cuvision._core.devices import backend_for, new_result, sent_as_float64
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.placeholders import Placeholder, Variable
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import FLOAT64
from cuvision._core.matrices import ORIGIN_SHIFTS
from cuvision._ops.frames.fits import FEWEST_POINTS, KINDS, PERSPECTIVE, Fit
from cuvision.typing import Array, ArrayLike, MatrixKind, Origin


@operation("source", "target", values=("source", "target"), batching="broadcast")
def fit_matrix(
    source: ArrayLike,
    target: ArrayLike,
    kind: MatrixKind = "similarity",
    *,
    origin: Origin = "corner",
) -> Array:
    """The matrices for `warp` that best take `source` points to `target` points, by least squares.

    Parameters
    ----------
    source, target : [..., P, 2] arrays
        Points (x, y), of any real dtype. Their leading axes broadcast, so one template serves
        many faces. Either may be on the host when the other is on a GPU.
    kind : {"similarity", "affine", "perspective"}
        A similarity turns, scales and shifts, but never mirrors, and needs 2 points or more. An
        affine matrix needs 3 or more, and a perspective exactly 4.
    origin : {"corner", "center"}
        Where (0, 0) is in both images: at the corner, as for boxes and YOLO's keypoints, or on the
        first pixel's centre, as for templates that were made for OpenCV.

    Returns
    -------
    [..., 3, 3] float64 array
        With pixel centres on integers, whatever `origin` is. A matrix is all NaN if a point is not
        finite, or if either set is degenerate: all in one place, all on a line for "affine", or
        with three on a line for "perspective". On a GPU the call never syncs with the host.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.fit_matrix([[0, 0], [1, 0]], [[5, 5], [5, 7]], origin="center")
    array([[ 0., -2.,  5.],
           [ 2.,  0.,  5.],
           [ 0.,  0.,  1.]])
    """
    spec, points, fit = _check("fit_matrix", source, target, kind, origin)
    like = next((array for array in points if type(array) is Placeholder), points[0])
    result = new_result(like, spec.shape, spec.dtype)
    if result.size:
        arrays = [sent_as_float64(array, like) for array in points]
        launch = backend_for(like, "frames.fit_matrix").fit_matrix
        for views in batch_views(spec.shape[:-2], *[(array, 2) for array in (*arrays, result)]):
            launch(fit, *views)
    return result


@shape_function(fit_matrix)
def _check(
    op: str, source: Any, target: Any, kind: Any, origin: Any
) -> tuple[ArraySpec, list[Array], Fit]:
    fit = Fit(
        check_choice(op, "kind", kind, KINDS), check_choice(op, "origin", origin, ORIGIN_SHIFTS)
    )
    named = {"source": unwrap_float(source), "target": unwrap_float(target)}
    untaken = {name: value for name, value in named.items() if type(value) is not Variable}
    named |= zip(untaken, take_named_arrays(op, untaken), strict=True)
    for name, points in named.items():
        if points.ndim < 2 or points.shape[-1] != 2:
            remedy = f"; pass {name}[..., :2]" if points.ndim > 1 and points.shape[-1] == 3 else ""
            raise ValueError(f"{op}: {name} must be [..., P, 2], got {points.shape}{remedy}")
    source, target = named.values()
    count, fewest = source.shape[-2], FEWEST_POINTS[fit.kind]
    if target.shape[-2] != count:
        raise ValueError(
            f"{op}: target must have as many points as source, {count}, got {target.shape[-2]}"
        )
    if count < fewest or (fit.kind == PERSPECTIVE and count > fewest):
        bound = "exactly" if fit.kind == PERSPECTIVE else "at least"
        raise ValueError(
            f"{op}: source must have {bound} {fewest} points for {kind!r}, got {count}"
        )
    try:
        batch = np.broadcast_shapes(source.shape[:-2], target.shape[:-2])
    except ValueError:
        raise ValueError(
            f"{op}: the leading axes of source and target must broadcast, "
            f"got {source.shape} and {target.shape}"
        ) from None
    return ArraySpec((*batch, 3, 3), FLOAT64), [source, target], fit


@samples_of(fit_matrix)
def _samples(data: SampleData) -> Iterator[Arguments]:
    square = np.array([[0, 0], [9, 0], [9, 9], [0, 9]], data.compute_dtype)
    for kind in KINDS:
        yield arguments(square + data.coordinates(3, 4, 2), square, kind)
