"""Instance masks from prototypes and coefficients, as YOLO and YOLACT give them."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from cuvision._core.arrays import take_arrays
from cuvision._core.checks import check_number, check_threshold
from cuvision._core.devices import backend_for, converted, zeroed_result
from cuvision._core.dispatch.entries import Batching, samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.placeholders import Variable, derived
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import compute_dtype_for, is_float
from cuvision._core.matrices import ORIGIN_SHIFTS, MatrixTransform, as_batch, take_matrix
from cuvision._ops.masks.params import (
    BOOL,
    STRAIGHT_TOLERANCE,
    Stretch,
    check_image_size,
    check_mask_boxes,
)
from cuvision.typing import Array, ArrayLike


def _batching(arguments: dict[str, Any]) -> Batching:
    is_one_image = (
        arguments["prototypes"].ndim == 3 and getattr(arguments["matrix"], "ndim", 2) == 2
    )
    return "new_batch" if is_one_image else "loop"


@operation(
    "prototypes",
    "coefficients",
    "boxes",
    "matrix",
    values=("matrix", "threshold"),
    gives_indices=True,
    batching=_batching,
)
def prototype_masks(
    prototypes: ArrayLike,
    coefficients: ArrayLike,
    boxes: ArrayLike,
    size: int | tuple[int, int],
    *,
    stride: float = 4,
    matrix: ArrayLike | None = None,
    threshold: float = 0.0,
) -> Array:
    """Each detection's mask in the original image, from a segmentation head of YOLO or YOLACT.

    The sum of coefficients times prototypes is sampled bilinearly at pixel centres, with its edges
    replicated. That is done for the pixels whose column and row have ``x1 <= x < x2`` and
    ``y1 <= y < y2``, as in Ultralytics. The other pixels are clear.

    Parameters
    ----------
    prototypes : [P, h, w] array
    coefficients : [D, P] array
    boxes : [D, 4] array
        In xyxy, in the result's pixels. An empty or non-finite box, such as the padding of
        `Detections`, gives an empty mask. All three arrays may have a batch axis in front.
    size : int or (height, width)
        Of the result.
    stride : float
        How many pixels of the network's input a prototype's pixel spans.
    matrix : [2, 3] or [3, 3] array, or one for each image, optional
        The map from the result's image to the network's input, as `letterbox` gives it. The
        default is the identity. It may be on the host even when the data is on a GPU. It may only
        scale and shift: any other raises from the host, and gives empty masks from a GPU.
    threshold : float
        A pixel in the box is set if its value is above this. A logit of 0 is a probability of 0.5.

    Returns
    -------
    [D, height, width] bool array, or [B, D, height, width]

    Notes
    -----
    Only the pixels in each box are worked on, with no float image of the result's size. On a GPU
    the call never syncs with the host.

    Examples
    --------
    >>> import cuvision
    >>> prototypes = [[[1, -1], [1, -1]], [[1, 1], [-1, -1]]]
    >>> masks = cuvision.prototype_masks(prototypes, [[1, 0]], [[1, 0, 8, 2]], (3, 8))
    >>> masks.astype(int)
    array([[[0, 1, 1, 1, 0, 0, 0, 0],
            [0, 1, 1, 1, 0, 0, 0, 0],
            [0, 0, 0, 0, 0, 0, 0, 0]]])
    """
    spec, stretch = _check(
        "prototype_masks", prototypes, coefficients, boxes, size, stride, matrix, threshold
    )
    planes = stretch.planes
    result = zeroed_result(planes, spec.shape, spec.dtype)
    if result.size:
        if not is_float(planes.dtype):
            stretch = stretch._replace(planes=converted(planes, compute_dtype_for(planes.dtype)))
        launch = backend_for(planes, "masks.stretch_masks").stretch_masks
        launch(stretch, result.reshape(-1, *spec.shape[-2:]))
    return result


@shape_function(prototype_masks)
def _check(
    op: str, prototypes: Any, coefficients: Any, boxes: Any, size: Any, stride: Any, matrix: Any,
    threshold: Any,
) -> tuple[ArraySpec, Stretch]:  # fmt: skip
    planes, weights, boxes = take_arrays(
        op, prototypes=prototypes, coefficients=coefficients, boxes=boxes
    )
    if planes.ndim not in (3, 4) or 0 in planes.shape[-3:]:
        raise ValueError(
            f"{op}: prototypes must be [P, h, w] or [B, P, h, w], with P, h and w above 0, "
            f"got {planes.shape}"
        )
    weights = _check_coefficients(op, weights, planes.shape)
    boxes = check_mask_boxes(op, boxes, weights.shape[:-1])
    result = ArraySpec((*weights.shape[:-1], *check_image_size(op, size)), BOOL)
    if planes.ndim == 3:
        planes, weights, boxes = planes[None], weights[None], boxes[None]
    spacing = check_number(op, "stride", stride)
    if not 1e-30 < spacing < 1e30:
        raise ValueError(f"{op}: stride must be finite and above 0, got {spacing}")
    mapping = None if matrix is None else _take_mapping(op, matrix, planes)
    cutoff = derived(check_threshold, op, "threshold", threshold, compute_dtype_for(planes.dtype))
    return result, Stretch(planes, weights, boxes, mapping, spacing, cutoff)


def _check_coefficients(op: str, weights: Array, planes: tuple[int, ...]) -> Array:
    *batch, count, _, width = planes
    if weights.shape == (0,) and not batch:  # an empty list
        return weights.reshape(0, count)
    if weights.ndim > 1 and weights.shape == (*batch, weights.shape[-2], count):
        return weights
    if weights.ndim == 2 and batch:
        remedy = "for one image pass prototypes[0]"
    elif weights.ndim == 3 and not batch:
        remedy = "for one image pass coefficients[0]"
    elif weights.shape[-1:] == (width,):
        remedy = "if the prototypes are channels last, move that axis ahead of h and w"
    elif weights.shape[-2:-1] == (count,):
        remedy = "pass coefficients.swapaxes(-1, -2)"
    else:
        remedy = f"they are the last {count} columns of the head's rows"
    axes = ", ".join(map(str, (*batch, "D", count)))
    raise ValueError(
        f"{op}: coefficients must be [{axes}] for prototypes of shape {planes}, "
        f"got {weights.shape}; {remedy}"
    )


def _take_mapping(op: str, matrix: Any, planes: Array) -> MatrixTransform:
    matrices = as_batch(take_matrix(op, matrix, "prototypes", planes))
    if len(matrices) not in (1, len(planes)):
        raise ValueError(
            f"{op}: matrix must be one matrix, or one for each of the {len(planes)} images in "
            f"prototypes, got {len(matrices)}; for one image pass its own, such as matrix[0]"
        )
    if type(matrices) in (np.ndarray, Variable):
        matrices = derived(_checked_straight, op, matrices)
    return MatrixTransform(matrices, False, ORIGIN_SHIFTS["corner"])


def _checked_straight(op: str, matrices: Array) -> Array:
    for rows in matrices.tolist():
        (a, b, c), (d, e, f), (g, h, i) = (*rows, (0, 0, 1))[:3]
        strays = (abs(b), abs(a)), (abs(d), abs(e)), (abs(g) + abs(h), abs(i))
        is_straight = all(stray <= STRAIGHT_TOLERANCE * gain for stray, gain in strays)
        if not (is_straight and i and math.isfinite(a + c + e + f + i)):
            raise ValueError(
                f"{op}: matrix must be finite and only scale and shift, got {rows}; for one that "
                "turns, make the masks at the network's size, and then warp them with "
                "inverse=True and mode='nearest'"
            )
    return matrices


@samples_of(prototype_masks)
def _samples(data: SampleData) -> Iterator[Arguments]:
    boxes, matrix = data.boxes(5, span=60).astype(data.compute_dtype), ((0.5, 0, 3), (0, 0.5, 9))
    yield arguments(data.values(32, 12, 12), data.values(5, 32), boxes, (48, 64), matrix=matrix)
