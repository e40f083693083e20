"""Moving boxes as `warp` moves their image."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from cuvision._core.arrays import take_parameter
from cuvision._core.autocast import geometry_dtype
from cuvision._core.checks import check_choice, check_flag
from cuvision._core.devices import backend_for, converted, new_result
from cuvision._core.dispatch.entries import Batching, samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.placeholders import Variable, derived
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
from cuvision._ops.boxes.formats import (
    CXCYWHR,
    FORMATS,
    WIDTHS,
    XYXYXYXY,
    BoxMove,
    as_floats,
    check_boxes,
    float_result_dtype,
)
from cuvision.typing import Array, ArrayLike, BoxFormat


def _batching(arguments: dict[str, Any]) -> Batching:
    is_one_image = arguments["matrix"].ndim == 2 and getattr(arguments["clip"], "ndim", 1) == 1
    return "new_batch" if is_one_image and arguments["boxes"].ndim > 1 else "loop"


@operation("boxes", "matrix", "clip", values=("matrix", "clip"), batching=_batching)
def transform_boxes(
    boxes: ArrayLike,
    matrix: ArrayLike,
    *,
    inverse: bool = False,
    fmt: BoxFormat = "xyxy",
    out_fmt: BoxFormat | None = None,
    clip: ArrayLike | None = None,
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
        Any format of `box_convert`.
    out_fmt : str, optional
        The result's format, if it is not `fmt`. It may be rotated where `fmt` is not, or the
        reverse.
    clip : (height, width), or a [B, 2] array, optional
        Clip the moved boxes to an image of this size. The result must be axis-aligned. It goes
        with the boxes as `matrix` does, and may be on the host too. Sizes that are on a GPU are
        not checked.

    Returns
    -------
    array
        In the dtype of `boxes`, or float32 for integers. With `out_fmt` or `clip` it is at least
        float32, since a half loses a pixel at 4K. An axis-aligned result is the bounding box of
        the moved corners, and "xyxyxyxy" has those corners themselves. For a rotated rectangle
        the centre is moved, and the width, angle and area follow the transform's Jacobian there.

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
    >>> options = {"fmt": "cxcywh", "out_fmt": "xyxy", "clip": (720, 1280)}
    >>> cuvision.transform_boxes([[600, 150, 100, 40]], matrix, inverse=True, **options)
    array([[1100.,    0., 1280.,   60.]], dtype=float32)
    """
    spec, taken, transform, move = _check(
        "transform_boxes", boxes, matrix, inverse, fmt, out_fmt, clip
    )
    floats = as_floats(converted(taken, geometry_dtype(taken.dtype)))
    compute_dtype = compute_dtype_for(floats.dtype)
    keeps_dtype = out_fmt is None and clip is None
    result = new_result(floats, spec.shape, floats.dtype if keeps_dtype else compute_dtype)
    if result.size:
        floats = floats.reshape(len(floats), -1, floats.shape[-1])
        # A kernel moves rectangles or corners, and does not turn the one kind into the other.
        needed = CXCYWHR if WIDTHS[move.target] == 5 else XYXYXYXY
        if WIDTHS[move.source] not in (4, WIDTHS[needed]):
            convert = backend_for(floats, "boxes.per_box").box_convert
            floats = convert(converted(floats, compute_dtype), move.source, needed)
            move = move._replace(source=needed)
        out = result.reshape(-1, floats.shape[1], spec.shape[-1])
        backend_for(floats, "boxes.transform_boxes").transform_boxes(floats, transform, move, out)
    return converted(result, spec.dtype)


@shape_function(transform_boxes)
def _check(
    op: str, boxes: Any, matrix: Any, inverse: Any, fmt: str, out_fmt: Any, clip: Any
) -> tuple[ArraySpec, Array, MatrixTransform, BoxMove]:
    """The boxes are returned with a leading batch axis, which broadcasts with the matrices'."""
    source = check_choice(op, "fmt", fmt, FORMATS)
    target = source if out_fmt is None else check_choice(op, "out_fmt", out_fmt, FORMATS)
    inverts = check_flag(op, "inverse", inverse)
    boxes = take_transformed(op, "boxes", boxes, matrix=matrix, clip=clip)
    boxes = check_boxes(op, "boxes", boxes, fmt, "...")
    matrices = take_matrix(op, matrix, "boxes", boxes)
    sizes = None if clip is None else _take_clip(op, clip, boxes, target)
    if matrices.ndim == 2 and (sizes is None or sizes.ndim == 1):
        boxes, axes = boxes[None], boxes.shape[:-1]
    else:
        boxes = boxes if boxes.ndim > 2 else boxes[None]
        batch = joint_batch(op, "boxes", len(boxes), len(as_batch(matrices)))
        if sizes is not None and sizes.ndim == 2:
            batch = joint_batch(op, "boxes", batch, len(sizes), "clip", "size")
        axes = batch, *boxes.shape[1:-1]
    dtype = float_result_dtype(geometry_dtype(boxes.dtype))
    if out_fmt is not None or clip is not None:
        dtype = compute_dtype_for(dtype)
    transform = MatrixTransform(as_batch(matrices), inverts, ORIGIN_SHIFTS["corner"])
    move = BoxMove(source, target, None if sizes is None else sizes.reshape(sizes.size // 2, 2))
    return ArraySpec((*axes, WIDTHS[target]), dtype), boxes, transform, move


def _take_clip(op: str, clip: Any, boxes: Array, target: int) -> Array:
    if WIDTHS[target] > 4:
        raise ValueError(f"{op}: clip needs an axis-aligned result; pass out_fmt='xyxy'")
    if np.isscalar(number := clip.example if type(clip) is Variable else clip):
        raise TypeError(f"{op}: clip must be (height, width) or [B, 2], got {number!r}")
    sizes = take_parameter(op, "clip", clip, "boxes", boxes)
    if sizes.ndim not in (1, 2) or sizes.shape[-1] != 2:
        remedy = "; pass image.shape[:2]" if sizes.shape == (3,) else ""
        raise ValueError(f"{op}: clip must be (height, width) or [B, 2], got {sizes.shape}{remedy}")
    return derived(_checked_sizes, op, sizes) if type(sizes) in (np.ndarray, Variable) else sizes


def _checked_sizes(op: str, sizes: Array) -> Array:
    if not all(side >= 0 for side in sizes.ravel().tolist()):
        raise ValueError(f"{op}: clip must be at least 0, got {sizes.tolist()}")
    return sizes


@samples_of(transform_boxes)
def _samples(data: SampleData) -> Iterator[Arguments]:
    matrix = (0.5, 0, 3), (0, 0.5, 9)
    yield arguments(data.boxes(20), matrix, inverse=True)
    yield arguments(data.boxes(20), matrix, out_fmt="xywh", clip=(60, 80))
    yield arguments(data.boxes(20, is_rotated=True), matrix, fmt="cxcywhr", out_fmt="xyxyxyxy")
