"""Batch normalisation."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from cuvision._core.arrays import take_named_arrays
from cuvision._core.backward import backward_of, check_grad_output, new_gradients
from cuvision._core.checks import check_eps, check_flag, check_number
from cuvision._core.devices import (
    backend_for,
    contiguous,
    converted,
    new_full,
    new_result,
)
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.placeholders import array_code, derived
from cuvision._core.dispatch.samples import CHANNELS, Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import compute_dtype_for
from cuvision._core.gradients import BatchNormGradients
from cuvision._core.images import as_nchw, check_data, check_layout
from cuvision._core.outputs import check_writable, view_in_place
from cuvision._ops.normalization.params import Normalization
from cuvision.typing import Array, ArrayLike, VolumeLayout

_STATISTICS = ("running_mean", "running_var")
_PER_CHANNEL = (*_STATISTICS, "weight", "bias")
_Differentiable: TypeAlias = Literal["input", "weight", "bias"]
_DIFFERENTIABLE = get_args(_Differentiable)


@operation(
    "input",
    *_PER_CHANNEL,
    values=("momentum",),
    differentiable=_DIFFERENTIABLE,
    updates=lambda arguments: _STATISTICS if arguments.get("training") else (),
    batching=lambda arguments: "loop" if arguments["training"] else "batch",
    unbatched=_PER_CHANNEL,
)
def batch_norm(
    input: ArrayLike,
    running_mean: ArrayLike | None,
    running_var: ArrayLike | None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    layout: VolumeLayout | None = None,
) -> Array:
    """``(input - mean) / sqrt(variance + eps) * weight + bias``, for each channel.

    The mean is subtracted first, so the result is accurate even if the mean dwarfs the spread.

    Parameters
    ----------
    input : [N, C, ...] array
        float16, bfloat16, float32 or float64, with any strides and any number of further axes.
    running_mean, running_var : [C] array or None
        Inference uses them. Training moves them, **in place**, towards the batch's mean and
        unbiased variance. In training they must be float arrays, or both None.
    weight, bias : [C] array, optional
        These and the running statistics may have any real dtype. They are read as float32, or as
        float64 for a float64 `input`.
    training : bool
        Use the batch's own mean and biased variance. Each channel needs two values or more.
    momentum : float
        The weight of the batch's statistics in the new running statistics.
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
    _, arrays, channels_last, normalization = _check(
        op, input, running_mean, running_var, weight, bias, training, momentum, eps, layout
    )
    statistics = {"running_mean": running_mean, "running_var": running_var}
    normalization = _for_backends(normalization, arrays["input"])
    updated = _writable_statistics(op, statistics, arrays) if normalization.training else {}
    data = arrays["input"]
    result = new_result(data, data.shape, data.dtype)
    if data.size:
        # A backend can update only dense statistics of the compute type. In place of any other
        # statistic it updates zeros, giving momentum * batch. That term is blended in below, so the
        # old statistic is never rounded to the compute type.
        batch_terms = {
            name: new_full(data, view.shape, compute_dtype_for(data.dtype))
            for name, view in updated.items()
            if getattr(normalization, name) is not arrays[name] or not view.dtype.isnative
        }
        images, out = (_as_images(array, channels_last) for array in (data, result))
        backend_for(data, "normalization.batch_norm").batch_norm(
            images, normalization._replace(**batch_terms), out
        )
        for name, batch_term in batch_terms.items():
            _update_statistic(updated[name], normalization.momentum, batch_term)
    return result


@backward_of(batch_norm, BatchNormGradients)
def batch_norm_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    running_mean: ArrayLike | None,
    running_var: ArrayLike | None,
    weight: ArrayLike | None = None,
    bias: ArrayLike | None = None,
    training: bool = False,
    momentum: float = 0.1,
    eps: float = 1e-5,
    *,
    layout: VolumeLayout | None = None,
    wrt: _Differentiable | Sequence[_Differentiable] = _DIFFERENTIABLE,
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
    per_channel = dict(zip(_PER_CHANNEL, (running_mean, running_var, weight, bias), strict=True))
    arrays, channels_last = _take_arrays(
        op, {"grad_output": grad_output, "input": input}, per_channel, layout
    )
    normalization = _check_normalization(op, arrays, channels_last, training, momentum, eps)
    check_flag(op, "deterministic", deterministic)
    data, compute_dtype = arrays["input"], compute_dtype_for(arrays["input"].dtype)
    normalization = _for_backends(normalization, data)
    gradients = new_gradients(op, wrt, _DIFFERENTIABLE, arrays, compute_dtype)
    grads = check_grad_output(op, arrays["grad_output"], data.shape, data.dtype)
    if not data.size:
        for gradient in gradients.values():
            gradient.fill(0)
    elif gradients:
        planes = [_as_images(array, channels_last) for array in (grads, data)]
        out = _as_images(gradients["input"], channels_last) if "input" in gradients else None
        needs_sums = normalization.training or set(gradients) != {"input"}
        sums = backend_for(data, "normalization.batch_norm").batch_norm_backward(
            *planes, normalization, out, needs_sums
        )
        for row, name in enumerate(("weight", "bias")):
            if name in gradients:
                gradients[name] = converted(sums[row], gradients[name].dtype)
    return BatchNormGradients(*map(gradients.get, _DIFFERENTIABLE))


@shape_function(batch_norm)
def _check(
    op: str, input: Any, running_mean: Any, running_var: Any, weight: Any, bias: Any, training: Any,
    momentum: Any, eps: Any, layout: Any,
) -> tuple[ArraySpec, dict[str, Array], bool, Normalization]:  # fmt: skip
    per_channel = dict(zip(_PER_CHANNEL, (running_mean, running_var, weight, bias), strict=True))
    arrays, channels_last = _take_arrays(op, {"input": input}, per_channel, layout)
    normalization = _check_normalization(op, arrays, channels_last, training, momentum, eps)
    return ArraySpec.of(arrays["input"]), arrays, channels_last, normalization


def _take_arrays(
    op: str, required: dict[str, Any], optional: dict[str, Any], layout: str | None
) -> tuple[dict[str, Array], bool]:
    """Return the arrays by name, without optional ones that are None, and `channels_last`."""
    present = required | {name: value for name, value in optional.items() if value is not None}
    arrays = dict(zip(present, take_named_arrays(op, present), strict=True))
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
    return Normalization._make((*map(arrays.get, _PER_CHANNEL), training, momentum, eps))


def _for_backends(normalization: Normalization, data: Array) -> Normalization:
    """`normalization` with its arrays dense and in `data`'s compute type."""
    dtype = compute_dtype_for(data.dtype)
    arrays = [x if x is None else contiguous(converted(x, dtype)) for x in normalization[:4]]
    return Normalization._make((*arrays, *normalization[4:]))


def _check_momentum(op: str, value: Any) -> float:
    momentum = check_number(op, "momentum", value)
    if not abs(momentum) < 1e38:  # it must be finite in float32 too
        raise ValueError(f"{op}: momentum must be finite, got {momentum}")
    return momentum


def _writable_statistics(
    op: str, statistics: dict[str, Any], arrays: dict[str, Array]
) -> dict[str, Array]:
    """Views through which the running statistics can be written."""
    views = {}
    for name in filter(arrays.__contains__, _STATISTICS):
        if isinstance(statistics[name], list | tuple):
            raise TypeError(f"{op}: {name} must be an array, since training updates it in place")
        check_data(op, name, arrays[name])
        views[name] = view_in_place(op, name, statistics[name])
        others = {other: array for other, array in arrays.items() if other != name}
        check_writable(op, name, statistics[name], views[name], others)
    return views


@array_code
@np.errstate(all="ignore")
def _update_statistic(statistic: Array, momentum: float, batch_term: Array) -> None:
    previous = converted(statistic, compute_dtype_for(statistic.dtype))
    statistic[...] = (1 - momentum) * previous + batch_term


def _as_images(array: Array, channels_last: bool) -> Array:
    """Reshape to [N, C, H, W] by merging or adding spatial axes. A dense array is not copied."""
    if array.ndim != 4:
        shape = array.shape
        pixels = (shape[1:-1] if channels_last else shape[2:]) or (1,)
        size = math.prod(pixels[:-1]), pixels[-1]
        array = array.reshape((shape[0], *size, -1) if channels_last else (shape[0], -1, *size))
    return as_nchw(array, channels_last)


@samples_of(batch_norm)
def _samples(data: SampleData) -> Iterator[Arguments]:
    images, values = data.images(side=32, count=1), data.values(CHANNELS)
    yield arguments(images, values, values * values, values, values, layout=data.layout)
    yield arguments(images, None, None, values, values, training=True, layout=data.layout)
    # On the CPU, the backward of a channel that is too large for the cache takes other kernels.
    large = data.images(channels=1, side=364, count=1)
    yield arguments(large, None, None, values[:1], values[:1], training=True, layout=data.layout)
