"""RetinaNet's focal loss."""

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from cuvision._core.arrays import take_named_arrays
from cuvision._core.backward import backward_of, gradient_dtype
from cuvision._core.batch_views import with_three_axes
from cuvision._core.checks import check_number
from cuvision._core.devices import (
    as_readable,
    backend_for,
    broadcast_to,
    converted,
    new_result,
    zeroed_result,
)
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import FLOAT32, UINT8, compute_dtype_for
from cuvision._ops.losses.params import Focal
from cuvision._ops.losses.shared import check_reduction, loss_batching, take_grad_output
from cuvision.typing import Array, ArrayLike, Reduction

_BYTES = np.dtype(bool), UINT8


@operation("inputs", "targets", differentiable=("inputs",), batching=loss_batching)
def sigmoid_focal_loss(
    inputs: ArrayLike,
    targets: ArrayLike,
    alpha: float = 0.25,
    gamma: float = 2,
    reduction: Reduction = "none",
) -> Array:
    """The classification loss of RetinaNet, FCOS and Deformable DETR.

    It is the binary cross-entropy of ``p = sigmoid(inputs)``, times ``(1 - p_t)**gamma``, where
    ``p_t = p * targets + (1 - p) * (1 - targets)``.

    Parameters
    ----------
    inputs : array
        Logits, of any shape and strides.
    targets : array
        Of the same shape, and of bool or any real dtype: 1 for a positive, 0 for a negative, or a
        probability.
    alpha : float
        From 0 to 1: the weight of positives. Negatives get ``1 - alpha``. -1 gives both 1.
    gamma : float
        At least 0.
    reduction : {"none", "mean", "sum"}
        The mean of no elements is 0.

    Returns
    -------
    array
        float32, or float64 if `inputs` is. It has the shape of `inputs`, or no axes if reduced.

    Notes
    -----
    The loss and its gradient are finite for all finite logits. An infinite logit on its target's
    side, as a mask gives, has a loss of 0. A sum has the same bits on every run.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.sigmoid_focal_loss([0.0, 3.0, -1e4], [1, 0, 1]).round(3).tolist()
    [0.043, 2.075, 2500.0]
    """
    spec, logits, labels, focal = _check(
        "sigmoid_focal_loss", inputs, targets, alpha, gamma, reduction
    )
    if not logits.size:
        return zeroed_result(logits, spec.shape, spec.dtype)
    result = new_result(logits, spec.shape, spec.dtype)
    launch = backend_for(logits, "losses.focal_loss").focal_loss
    launch(*with_three_axes(*_readable(logits, labels)), focal, result.reshape(-1))
    return result


@backward_of(sigmoid_focal_loss, values=("grad_output",))
def sigmoid_focal_loss_backward(
    grad_output: ArrayLike | float,
    inputs: ArrayLike,
    targets: ArrayLike,
    alpha: float = 0.25,
    gamma: float = 2,
    reduction: Reduction = "none",
) -> Array:
    """The gradient of `sigmoid_focal_loss`'s logits.

    Parameters
    ----------
    grad_output : array or number
        The gradient of the result, in any real dtype. For a sum or a mean it may be a number.
    inputs, targets, alpha, gamma, reduction
        As they were given to `sigmoid_focal_loss`.

    Returns
    -------
    array
        With the shape and dtype of `inputs`; integers get floats.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.sigmoid_focal_loss_backward(1, [-1e4, 1e4], [1, 1], gamma=0.5, reduction="sum")
    array([-0.25,  0.  ])
    """
    op = "sigmoid_focal_loss_backward"
    spec, logits, labels, focal = _check(op, inputs, targets, alpha, gamma, reduction)
    grads = take_grad_output(op, grad_output, spec, "inputs", logits, spec.dtype)
    gradient = new_result(logits, logits.shape, gradient_dtype(logits.dtype, spec.dtype))
    if logits.size:
        arrays = with_three_axes(broadcast_to(grads, logits.shape), *_readable(logits, labels))
        launch = backend_for(logits, "losses.focal_loss").focal_loss_backward
        launch(*arrays, focal, gradient.reshape(-1))
    return gradient


@shape_function(sigmoid_focal_loss)
def _check(
    op: str, inputs: Any, targets: Any, alpha: Any, gamma: Any, reduction: Any
) -> tuple[ArraySpec, Array, Array, Focal]:
    named = {"inputs": inputs, "targets": targets}
    logits, labels = take_named_arrays(op, named, may_be_bool={"targets"})
    if labels.shape != logits.shape:
        are_classes = logits.ndim and labels.shape == logits.shape[:-1]
        remedy = "; for class numbers, pass targets[..., None] == arange(classes)"
        raise ValueError(
            f"{op}: targets must have the shape of inputs, {logits.shape}, got {labels.shape}"
            + (remedy if are_classes else "")
        )
    alpha, gamma = check_number(op, "alpha", alpha), check_number(op, "gamma", gamma)
    if not (0 <= alpha <= 1 or alpha == -1):
        raise ValueError(f"{op}: alpha must be between 0 and 1, or -1 for no weights, got {alpha}")
    if not 0 <= gamma < 1e38:
        raise ValueError(f"{op}: gamma must be finite and at least 0, got {gamma}")
    losses = ArraySpec(logits.shape, compute_dtype_for(logits.dtype))
    result, scale = check_reduction(op, reduction, losses)
    positive, negative = (1.0, 1.0) if alpha == -1 else (alpha, 1 - alpha)
    sign = math.nan if gamma % 1 else (-1.0) ** gamma
    return result, logits, labels, Focal(positive, negative, gamma, sign, scale)


def _readable(logits: Array, labels: Array) -> tuple[Array, Array]:
    """Both arrays, in dtypes that kernels load as the compute type."""
    compute_dtype = compute_dtype_for(logits.dtype)
    if logits.dtype == labels.dtype == compute_dtype:
        return logits, labels
    logits = converted(logits, gradient_dtype(logits.dtype, compute_dtype))
    if labels.dtype in _BYTES and compute_dtype == FLOAT32:
        return logits, labels.view(UINT8)
    return logits, as_readable(labels, logits)


@samples_of(sigmoid_focal_loss)
def _samples(data: SampleData) -> Iterator[Arguments]:
    logits = data.values(300, 20) * data.dtype.type(8)
    targets = (data.values(300, 20) > 0.9).astype(data.compute_dtype)
    yield arguments(logits, targets)
    yield arguments(logits, targets > 0, reduction="sum")
