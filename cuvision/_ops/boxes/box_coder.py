"""Faster R-CNN's deltas: boxes as offsets from anchors, and back."""

import math
from collections.abc import Iterator
from typing import Any, TypeAlias

from cuvision._core.arrays import take_arrays
from cuvision._core.backward import as_gradient_of, backward_of, check_grad_output
from cuvision._core.batch_views import batch_views
from cuvision._core.checks import check_number, check_threshold, is_sequence
from cuvision._core.devices import as_readable, backend_for, broadcast_to, converted, new_result
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._ops.boxes.formats import (
    Coder,
    broadcast_boxes,
    check_boxes,
    pair_result_dtype,
    working_dtype,
)
from cuvision.typing import Array, ArrayLike

Weights: TypeAlias = tuple[float, float, float, float]


@operation("boxes", "anchors", batching="broadcast")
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


@operation("deltas", "anchors", differentiable=("deltas",), batching="broadcast")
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


@backward_of(decode_boxes)
def decode_boxes_backward(
    grad_output: ArrayLike,
    deltas: ArrayLike,
    anchors: ArrayLike,
    weights: Weights = (1, 1, 1, 1),
    *,
    max_log_scale: float = math.log(1000 / 16),
) -> Array:
    """The gradient of `decode_boxes`'s deltas. A scale that was cut to `max_log_scale` gets 0.

    Parameters
    ----------
    grad_output : [..., 4] array
        The gradient of the boxes, in any real dtype.
    deltas, anchors, weights, max_log_scale
        As they were given to `decode_boxes`.

    Returns
    -------
    array
        With the shape and dtype of `deltas`; integers get floats.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.decode_boxes_backward([[0, 0, 1, 0]], [[0, 0, 0, 0]], [[0, 0, 10, 10]])
    array([[10.,  0.,  5.,  0.]], dtype=float32)
    """
    op = "decode_boxes_backward"
    grads, given, anchors = take_arrays(op, grad_output=grad_output, deltas=deltas, anchors=anchors)
    spec, data, anchors, coder = _check(op, anchors, weights, max_log_scale, deltas=given)
    grads = check_grad_output(op, grads, spec.shape, spec.dtype)
    terms = new_result(data, spec.shape, working_dtype(data, anchors))
    for views in _views(terms, grads, data, anchors):
        backend_for(data, "boxes.box_coder").decode_boxes_backward(coder, *views)
    return as_gradient_of(given, terms, spec.dtype)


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
    shape = broadcast_boxes(op, **{name: data}, anchors=anchors)
    dtype = pair_result_dtype(data, anchors)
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
    result = new_result(data, spec.shape, working_dtype(data, anchors))
    for views in _views(result, data, anchors):
        backend_for(data, "boxes.box_coder").code_boxes(coder, *views)
    return converted(result, spec.dtype)


def _views(result: Array, *inputs: Array) -> Iterator[list[Array]]:
    """[B, N, 4] views of the inputs, in dtypes that kernels read, and then of the result."""
    if result.size:
        out = result if result.ndim > 1 else result[None]
        arrays = [broadcast_to(as_readable(each, out), out.shape) for each in inputs]
        yield from batch_views(out.shape[:-2], *[(array, 2) for array in (*arrays, out)])


@samples_of(encode_boxes)
def _encoding_samples(data: SampleData) -> Iterator[Arguments]:
    yield arguments(data.boxes(20), data.boxes(20).astype(data.compute_dtype))


@samples_of(decode_boxes)
def _decoding_samples(data: SampleData) -> Iterator[Arguments]:
    yield arguments(data.values(2, 20, 4), data.boxes(20).astype(data.compute_dtype))
