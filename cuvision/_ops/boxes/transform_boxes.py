"""Moving boxes as `warp` moves their image."""

from collections.abc import Iterator
from typing import Any

from cuvision._core.autocast import geometry_dtype
from cuvision._core.checks import check_choice, check_flag
from cuvision._core.devices import backend_for, converted, new_result
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.matrices import (
    MatrixTransform,
    as_batch,
    joint_batch,
    take_matrix,
    take_transformed,
)
from cuvision._ops.boxes.formats import FORMATS, as_floats, check_boxes, float_result_dtype
from cuvision.typing import Array, ArrayLike, BoxFormat

_EDGE_SHIFT = 0.5  # pixel i is centred on i for a matrix, and spans [i, i + 1] for a box


@operation("boxes", "matrix", values=("matrix",))
def transform_boxes(
    boxes: ArrayLike, matrix: ArrayLike, *, inverse: bool = False, fmt: BoxFormat = "xyxy"
) -> Array:
    """Move boxes the way that `warp` moves their image, given the same `matrix` and `inverse`.

    So ``inverse=True`` takes boxes that were found in a warped image back to the original.

    Parameters
    ----------
    boxes : [..., K] array
        Integer coordinates lie on pixel edges, so (0, 0, W, H) is a whole image.
    matrix : [2, 3] or [3, 3] array, or a batch of either
        As `warp` takes it, with pixel centres on integers. A batch of B goes with [B, N, K] boxes,
        or with [N, K] or [1, N, K] boxes that all B matrices share. It may be on the host even
        when the boxes are on a GPU.
    inverse : bool
        True moves the boxes by the inverse of `matrix`.
    fmt : str
        Any format of `box_convert`, for `boxes` and the result.

    Returns
    -------
    array
        In the dtype of `boxes`, or float32 for integers. An axis-aligned box becomes the bounding
        box of its moved corners, and "xyxyxyxy" corners are moved one by one. A rotated rectangle
        stays a rectangle: its centre is moved, and its width, angle and area follow the
        transform's Jacobian at that centre.

    Notes
    -----
    A box that is not finite, or that reaches a perspective's horizon, gives NaN, and so does a
    matrix that has no inverse when one is needed. On a GPU the call never syncs with the host.

    Examples
    --------
    >>> import cuvision
    >>> matrix = cuvision.letterbox_matrix((720, 1280), 640)
    >>> cuvision.transform_boxes([[0, 140, 640, 500]], matrix, inverse=True)
    array([[   0.,    0., 1280.,  720.]], dtype=float32)
    """
    spec, taken, transform, box_format = _check("transform_boxes", boxes, matrix, inverse, fmt)
    floats = as_floats(converted(taken, geometry_dtype(taken.dtype)))
    result = new_result(floats, spec.shape, floats.dtype)
    if result.size:
        floats = floats.reshape(len(floats), -1, spec.shape[-1])
        out = result.reshape(-1, *floats.shape[1:])
        launch = backend_for(floats, "boxes.transform_boxes").transform_boxes
        launch(floats, transform, box_format, out)
    return converted(result, spec.dtype)


@shape_function(transform_boxes)
def _check(
    op: str, boxes: Any, matrix: Any, inverse: Any, fmt: str
) -> tuple[ArraySpec, Array, MatrixTransform, int]:
    """The boxes are returned with a leading batch axis, which broadcasts with the matrices'."""
    box_format = check_choice(op, "fmt", fmt, FORMATS)
    inverts = check_flag(op, "inverse", inverse)
    boxes = check_boxes(op, "boxes", take_transformed(op, "boxes", boxes, matrix), fmt, "...")
    matrices = take_matrix(op, matrix, "boxes", boxes)
    if matrices.ndim == 2:
        matrices, boxes, shape = as_batch(matrices), boxes[None], boxes.shape
    else:
        boxes = boxes if boxes.ndim > 2 else boxes[None]
        shape = joint_batch(op, "boxes", len(boxes), len(matrices)), *boxes.shape[1:]
    result = ArraySpec(shape, float_result_dtype(geometry_dtype(boxes.dtype)))
    return result, boxes, MatrixTransform(matrices, inverts, _EDGE_SHIFT), box_format


@samples_of(transform_boxes)
def _samples(data: SampleData) -> Iterator[Arguments]:
    yield arguments(data.boxes(20), ((0.5, 0, 3), (0, 0.5, 9)), inverse=True)
