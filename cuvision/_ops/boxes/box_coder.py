"""Faster R-CNN's deltas: boxes as offsets from anchors, and back."""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

import numpy as np

from cuvision._core.arrays import take_arrays
from cuvision._core.batch_views import batch_views
from cuvision._core.checks import check_number, check_threshold, is_sequence
from cuvision._core.devices import as_readable, backend_for, broadcast_to, converted, new_result
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import FLOAT32, FLOAT64, compute_dtype_for, exact_float_dtype
from cuvision._ops.boxes.formats import Coder, check_boxes
from cuvision.typing import Array, ArrayLike

Weights: TypeAlias = tuple[float, float, float, float]


@operation("boxes", "anchors")
def encode_boxes(boxes: ArrayLike, anchors: ArrayLike, weights: Weights = (1, 1, 1, 1)) -> Array:
    """The deltas that take anchors to boxes: the training targets of Faster R-CNN and RetinaNet.

    The deltas are the offset of the centre, in units of the anchor's width and height, and then
    the logarithms of the ratios of the widths and of the heights. Each is multiplied by its weight.

    Parameters
    ----------
    boxes, anchors : [..., 4] arrays
        In xyxy. Their leading axes broadcast.
    weights : four numbers
        Above 0. R-CNN's second stage uses (10, 10, 5, 5). MMDetection's `stds` are their inverses.

    Returns
    -------
    [..., 4] array
        float32, or float64 if either array is. The deltas are not finite if a box or its anchor is
        empty, or if one of the two is inverted.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.encode_boxes([[5, 0, 15, 20]], [[0, 0, 10, 10]]).round(3)
    array([[0.5  , 0.5  , 0.   , 0.693]], dtype=float32)
    """
    return _code(*_check("encode_boxes", anchors, weights, boxes=boxes))


@operation("deltas", "anchors")
def decode_boxes(
    deltas: ArrayLike,
    anchors: ArrayLike,
    weights: Weights = (1, 1, 1, 1),
    *,
    max_log_scale: float = math.log(1000 / 16),
) -> Array:
    """Apply deltas to anchors, to give xyxy boxes. It is the inverse of `encode_boxes`.

    Parameters
    ----------
    deltas, anchors : [..., 4] arrays
        Their leading axes broadcast. For a box of each class, pass [N, C, 4] and [N, 1, 4].
    weights
        As in `encode_boxes`.
    max_log_scale : float
        A side is at most e to this power times the anchor's.

    Returns
    -------
    [..., 4] array
        float32, or float64 if either array is.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.decode_boxes([[5, 0, 0, 0]], [[0, 0, 10, 10]], (10, 10, 5, 5))
    array([[ 5.,  0., 15., 10.]], dtype=float32)
    """
    return _code(*_check("decode_boxes", anchors, weights, max_log_scale, deltas=deltas))


@shape_function(encode_boxes, decode_boxes)
def _check(
    op: str, anchors: Any, weights: Any, max_log_scale: Any = math.inf, **coded: Any
) -> tuple[ArraySpec, Array, Array, Coder]:
    (name,) = coded
    data, anchors = take_arrays(op, **coded, anchors=anchors)
    if name == "deltas" and data.ndim > 1 and data.shape[-1] > 4 and not data.shape[-1] % 4:
        raise ValueError(
            f"{op}: deltas must be [..., 4], got {data.shape}; for a box of each class pass "
            "deltas.reshape(len(deltas), -1, 4) and anchors[:, None]"
        )
    data = check_boxes(op, name, data, None, "...")
    anchors = check_boxes(op, "anchors", anchors, None, "...")
    try:
        shape = np.broadcast_shapes(data.shape, anchors.shape)
    except ValueError:
        is_by_class = data.ndim == 3 and anchors.shape == (len(data), 4)
        raise ValueError(
            f"{op}: the leading axes of {name} and anchors must broadcast, got {data.shape} and "
            f"{anchors.shape}{'; pass anchors[:, None]' * is_by_class}"
        ) from None
    is_wide = FLOAT64 in (compute_dtype_for(data.dtype), compute_dtype_for(anchors.dtype))
    dtype = FLOAT64 if is_wide else FLOAT32
    limit = check_threshold(op, "max_log_scale", max_log_scale, dtype)
    coder = Coder._make((*_check_weights(op, weights), limit, name == "deltas"))
    return ArraySpec(shape, dtype), data, anchors, coder


def _check_weights(op: str, weights: Any) -> list[float]:
    if not is_sequence(weights) or len(weights) != 4:
        error = ValueError if is_sequence(weights) else TypeError
        raise error(f"{op}: weights must be four numbers, got {weights!r}")
    numbers = [check_number(op, "weights", weight) for weight in weights]
    if not all(1e-30 < number < 1e30 for number in numbers):
        raise ValueError(f"{op}: weights must be finite and above 0, got {weights!r}")
    return numbers


def _code(spec: ArraySpec, data: Array, anchors: Array, coder: Coder) -> Array:
    is_wide = FLOAT64 in (exact_float_dtype(data.dtype), exact_float_dtype(anchors.dtype))
    result = new_result(data, spec.shape, FLOAT64 if is_wide else FLOAT32)
    if result.size:
        out = result if result.ndim > 1 else result[None]
        inputs = [(broadcast_to(as_readable(each, out), out.shape), 2) for each in (data, anchors)]
        for views in batch_views(out.shape[:-2], *inputs, (out, 2)):
            backend_for(data, "boxes.box_coder").code_boxes(coder, *views)
    return converted(result, spec.dtype)


@samples_of(encode_boxes)
def _encoding_samples(data: SampleData) -> Iterator[Arguments]:
    yield arguments(data.boxes(20), data.boxes(20).astype(data.compute_dtype))


@samples_of(decode_boxes)
def _decoding_samples(data: SampleData) -> Iterator[Arguments]:
    yield arguments(data.values(2, 20, 4), data.boxes(20).astype(data.compute_dtype))
