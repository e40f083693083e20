"""Batch normalisation."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from cuvision._core.arrays import take_named_arrays
from cuvision._core.backward import check_grad_output, new_gradients
from cuvision._core.checks import check_eps, check_flag, check_number
from cuvision._core.devices import (
    backend_for,
    contiguous,
    converted,
    full_beside,
    new_result,
)
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.gradients import BatchNormGradients
from cuvision._core.images import as_planes, check_data, check_layout
from cuvision._core.normalization import Normalization
from cuvision._core.operation import operation
from cuvision._core.outputs import check_writable, view_in_place
from cuvision._core.placeholders import array_code, derived

_STATISTICS = ("running_mean", "running_var")
_PER_CHANNEL = (*_STATISTICS, "weight", "bias")
_DIFFERENTIABLE = ("input", "weight", "bias")


@operation("input", "running_mean", "running_var", "weight", "bias", values=("momentum",))
def batch_norm(
    input: Array,
    running_mean: Array | None,
    running_var: Array | None,
    weight: Array | None = None,
    bias: Array | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    layout: str | None = None,
) -> Array:
    """``(input - mean) / sqrt(variance + eps) * weight + bias``, for each channel.

    The mean is taken off first, so the result is accurate even where it dwarfs the spread.

    Parameters
    ----------
    input : [N, C, ...] array
        float16, bfloat16, float32 or float64, with any strides and any number of further axes.
    running_mean, running_var : [C] array or None
        Inference uses them. Training moves them, **in place**, towards the batch's mean and
        unbiased variance; there they must be floats, or both None.
    weight, bias : [C] array, optional
        These four may have any real dtype. They are read as float32, or float64 if `input` is.
    training : bool
        Use the batch's own mean and biased variance. Each channel needs two values or more.
    momentum : float
        The batch's share in the new running statistics.
    eps : float
        At least 0.
    layout : {"NCHW", "NHWC"}, optional
        "NHWC" has the channels last, however many axes there are.

    Returns
    -------
    array
        Of `input`'s shape and dtype.

    Examples
    --------
    >>> import numpy as np; from cuvision import nn
    >>> mean, variance = np.zeros(1), np.ones(1)
    >>> nn.batch_norm(np.float32([[10], [30]]), mean, variance, training=True, eps=0).ravel()
    array([-1.,  1.], dtype=float32)
    >>> mean
    array([2.])
    """
    op = "batch_norm"
    given = dict(zip(_PER_CHANNEL, (running_mean, running_var, weight, bias), strict=True))
    arrays, channels_last = _take_arrays(op, {"input": input}, given, layout)
    normalization = _check_normalization(op, arrays, channels_last, training, momentum, eps)
    updated = _take_updated(op, given, arrays) if normalization.training else {}
    data = arrays["input"]
    result = new_result(data, data.shape, data.dtype)
    if data.size:
        # A backend can update only dense statistics of the compute type. For others it gives
        # the batch's share alone, so that what they hold is not rounded on the way.
        shares = {
            name: full_beside(data, view.shape, compute_dtype(data.dtype))
            for name, view in updated.items()
            if getattr(normalization, name) is not arrays[name] or not view.dtype.isnative
        }
        images, out = (_as_images(array, channels_last) for array in (data, result))
        backend_for(data, op)(images, normalization._replace(**shares), out)
        for name, share in shares.items():
            _blend(updated[name], normalization.momentum, share)
    return result


@operation(
    "grad_output", "input", "running_mean", "running_var", "weight", "bias", values=("momentum",)
)
def batch_norm_backward(
    grad_output: Array,
    input: Array,
    running_mean: Array | None,
    running_var: Array | None,
    weight: Array | None = None,
    bias: Array | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    layout: str | None = None,
    wrt: str | Sequence[str] = _DIFFERENTIABLE,
    deterministic: bool = False,
) -> BatchNormGradients:
    """The gradients of `batch_norm`'s input, weight and bias.

    Parameters
    ----------
    grad_output : array
        The gradient of the result, in any real dtype.
    input, running_mean, running_var, weight, bias, training, momentum, eps, layout
        As they were given to `batch_norm`. The running statistics are left alone.
    wrt : str or sequence of str
        The arguments whose gradients to compute.
    deterministic : bool
        Changes nothing: every run gives the same bits.

    Returns
    -------
    BatchNormGradients
        Each with its argument's shape and dtype; integers get floats.

    Examples
    --------
    >>> import numpy as np; from cuvision import nn
    >>> arguments = np.float32([[10], [30]]), None, None, np.ones(1)
    >>> nn.batch_norm_backward([[0], [5]], *arguments, training=True, eps=0).weight
    array([5.])
    """
    op = "batch_norm_backward"
    given = dict(zip(_PER_CHANNEL, (running_mean, running_var, weight, bias), strict=True))
    arrays, channels_last = _take_arrays(
        op, {"grad_output": grad_output, "input": input}, given, layout
    )
    normalization = _check_normalization(op, arrays, channels_last, training, momentum, eps)
    check_flag(op, "deterministic", deterministic)
    data, real = arrays["input"], compute_dtype(arrays["input"].dtype)
    gradients = new_gradients(op, wrt, _DIFFERENTIABLE, arrays, real)
    grads = check_grad_output(op, arrays["grad_output"], data.shape, data.dtype)
    if not data.size:
        for gradient in gradients.values():
            gradient.fill(0)
    elif gradients:
        planes = [_as_images(array, channels_last) for array in (grads, data)]
        out = _as_images(gradients["input"], channels_last) if "input" in gradients else None
        needs_sums = normalization.training or set(gradients) != {"input"}
        sums = backend_for(data, op)(*planes, normalization, out, needs_sums)
        for row, name in enumerate(("weight", "bias")):
            if name in gradients:
                gradients[name] = converted(sums[row], gradients[name].dtype)
    return BatchNormGradients(*map(gradients.get, _DIFFERENTIABLE))


def _take_arrays(
    op: str, required: dict[str, Any], optional: dict[str, Any], layout: str | None
) -> tuple[dict[str, Array], bool]:
    """Those that are not None, and whether the channels are last."""
    given = required | {name: value for name, value in optional.items() if value is not None}
    arrays = dict(zip(given, take_named_arrays(op, given), strict=True))
    data = arrays["input"]
    channels_last = check_layout(op, "layout", layout, data.ndim)
    if data.ndim < 2:
        axes = "N, ..., C" if channels_last else "N, C, ..."
        raise ValueError(f"{op}: input must be [{axes}], got {data.shape}")
    check_data(op, "input", data)
    return arrays, channels_last


def _check_normalization(
    op: str, arrays: dict[str, Array], channels_last: bool, training: Any, momentum: Any, eps: Any
) -> Normalization:
    data = arrays["input"]
    channels = data.shape[-1 if channels_last else 1]
    for name in _PER_CHANNEL:
        if name in arrays and arrays[name].shape != (channels,):
            raise ValueError(
                f"{op}: {name} must be [{channels}], one for each channel of an input of "
                f"{data.shape}, got {arrays[name].shape}"
            )
    training = check_flag(op, "training", training)
    missing = [name for name in _STATISTICS if name not in arrays]
    if missing and not (training and len(missing) == 2):
        raise ValueError(
            f"{op}: running_mean and running_var must both be given, or in training both be None, "
            f"got None for {' and '.join(missing)}"
        )
    if training and 0 < data.size == channels:
        raise ValueError(
            f"{op}: input must have more than one value for each channel in training, "
            f"got {data.shape}"
        )
    momentum, eps = derived(_check_momentum, op, momentum), check_eps(op, eps)
    real = compute_dtype(data.dtype)
    running_mean, running_var, weight, bias = (
        contiguous(converted(arrays[name], real)) if name in arrays else None
        for name in _PER_CHANNEL
    )
    return Normalization(running_mean, running_var, weight, bias, training, momentum, eps)


def _check_momentum(op: str, value: Any) -> float:
    momentum = check_number(op, "momentum", value)
    if not abs(momentum) < 1e38:  # in float32 too
        raise ValueError(f"{op}: momentum must be finite, got {momentum}")
    return momentum


def _take_updated(op: str, given: dict[str, Any], arrays: dict[str, Array]) -> dict[str, Array]:
    """Views through which the running statistics can be written."""
    views = {}
    for name in filter(arrays.__contains__, _STATISTICS):
        if isinstance(given[name], list | tuple):
            raise TypeError(f"{op}: {name} must be an array, since training updates it in place")
        check_data(op, name, arrays[name])
        views[name] = view_in_place(op, name, given[name])
        others = {other: array for other, array in arrays.items() if other != name}
        check_writable(op, name, given[name], views[name], others)
    return views


@array_code
@np.errstate(all="ignore")
def _blend(statistic: Array, momentum: float, share: Array) -> None:
    statistic[...] = (1 - momentum) * converted(statistic, compute_dtype(statistic.dtype)) + share


def _as_images(array: Array, channels_last: bool) -> Array:
    """[N, C, H, W], with the further axes joined or added. A dense array is not copied."""
    if array.ndim != 4:
        shape = array.shape
        pixels = (shape[1:-1] if channels_last else shape[2:]) or (1,)
        size = math.prod(pixels[:-1]), pixels[-1]
        array = array.reshape((shape[0], *size, -1) if channels_last else (shape[0], -1, *size))
    return as_planes(array, channels_last)
