"""Moving boxes as `warp` moves their image."""

from cuvision._core.boxes import FORMATS, as_floats, check_boxes, rounded_for
from cuvision._core.casting import geometry_dtype
from cuvision._core.checks import check_choice, check_flag
from cuvision._core.devices import backend_for, converted, new_result
from cuvision._core.dtypes import Array
from cuvision._core.matrices import Mapping, as_batch, joint_batch, take_mapped, take_matrix
from cuvision._core.operation import operation

_EDGE_SHIFT = 0.5  # pixel i is centred on i for a matrix, and spans [i, i + 1] for a box


@operation("boxes", "matrix", values=("matrix",))
def transform_boxes(
    boxes: Array, matrix: Array, *, inverse: bool = False, fmt: str = "xyxy"
) -> Array:
    """Move boxes to where `warp`, with the same `matrix` and `inverse`, puts what they hold.

    So ``inverse=True`` takes boxes that were found in a warped image back to the original.

    Parameters
    ----------
    boxes : [..., K] array
        On pixel edges: (0, 0, W, H) is a whole image.
    matrix : [2, 3] or [3, 3] array, or a batch of either
        As `warp` takes it, with pixel centres on integers. A batch of B goes with [B, N, K] boxes,
        or with [N, K] or [1, N, K] ones that serve them all. It may be on the host beside GPU data.
    inverse : bool
        True moves the boxes by the inverse of `matrix`.
    fmt : str
        Any format of `box_convert`, for `boxes` and the result.

    Returns
    -------
    array
        In the dtype of `boxes`, or float32 for integers. An axis-aligned box becomes the hull of
        its corners, and "xyxyxyxy" corners are moved one by one. A rotated rectangle stays one:
        its centre, its width and direction, and its area change as the image does at its centre.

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
    op = "transform_boxes"
    box_format = check_choice(op, "fmt", fmt, FORMATS)
    inverts = check_flag(op, "inverse", inverse)
    boxes = check_boxes(op, "boxes", take_mapped(op, "boxes", boxes, matrix), fmt, "...")
    matrices = take_matrix(op, matrix, "boxes", boxes)
    if matrices.ndim == 2:
        matrices, boxes, shape = as_batch(matrices), boxes[None], boxes.shape
    else:
        boxes = boxes if boxes.ndim > 2 else boxes[None]
        shape = joint_batch(op, "boxes", len(boxes), len(matrices)), *boxes.shape[1:]
    floats = as_floats(converted(boxes, geometry_dtype(boxes.dtype)))
    result = new_result(floats, shape, floats.dtype)
    if result.size:
        floats = floats.reshape(len(floats), -1, shape[-1])
        out = result.reshape(-1, *floats.shape[1:])
        backend_for(floats, op)(floats, Mapping(matrices, inverts, _EDGE_SHIFT), box_format, out)
    return rounded_for(result, boxes)
