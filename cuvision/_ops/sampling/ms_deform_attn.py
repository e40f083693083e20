"""Multi-scale deformable attention."""

import math
from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypeAlias, get_args

import numpy as np

from cuvision._core.arrays import AXIS_LIMIT, take_arrays
from cuvision._core.backward import backward_of, check_grad_output, check_wrt, gradient_dtype
from cuvision._core.checks import check_flag
from cuvision._core.devices import (
    as_readable,
    backend_for,
    converted,
    new_full,
    new_result,
)
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.samples import CHANNELS, Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import compute_dtype_for
from cuvision._core.gradients import MSDeformAttnGradients
from cuvision._core.images import check_data
from cuvision._ops.sampling.attention_params import MAX_LEVELS, Attention
from cuvision.typing import Array, ArrayLike

_Differentiable: TypeAlias = Literal["value", "sampling_locations", "attention_weights"]
_DIFFERENTIABLE = get_args(_Differentiable)


@operation(*_DIFFERENTIABLE, differentiable=_DIFFERENTIABLE, batching="batch")
def ms_deform_attn(
    value: ArrayLike,
    spatial_shapes: Sequence[Sequence[int]],
    sampling_locations: ArrayLike,
    attention_weights: ArrayLike,
) -> Array:
    """For each query and head, the weighted sum of samples from several feature maps.

    This is the core of Deformable DETR, DINO and RT-DETR. A sample is what `grid_sample` gives by
    default at ``2 * location - 1``: bilinear, with zeros outside.

    Parameters
    ----------
    value : [B, S, heads, D] array
        The levels' pixels, row by row and one level after another. float16, bfloat16, float32 or
        float64, with any strides.
    spatial_shapes : sequence of (height, width)
        The size of each level, on the host. There are at most 64, and their areas sum to S.
    sampling_locations : [B, Q, heads, levels, points, 2] array
        (x, y), from (0, 0) at a level's top left corner to (1, 1) at its bottom right one.
    attention_weights : [B, Q, heads, levels, points] array
        Used as they are, so apply the softmax first. Locations and weights may have any real dtype.

    Returns
    -------
    [B, Q, heads * D] array
        Of `value`'s dtype. Sums are float32, or float64 if `value` is.

    Notes
    -----
    A NaN location makes the result NaN for its query and head. On a GPU the call never syncs with
    the host.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> value = np.float32([0, 10, 20, 30, 100]).reshape(1, 5, 1, 1)  # a 2×2 level and a 1×1 one
    >>> centres, weights = np.full((1, 1, 1, 2, 1, 2), 0.5), np.full((1, 1, 1, 2, 1), 0.5)
    >>> cuvision.ms_deform_attn(value, [(2, 2), (1, 1)], centres, weights)
    array([[[57.5]]], dtype=float32)
    """
    op = "ms_deform_attn"
    spec, attention = _check(op, value, spatial_shapes, sampling_locations, attention_weights)
    values = attention.value
    if not (values.size and attention.weights.size):
        return new_full(values, spec.shape, spec.dtype)
    result = new_result(values, spec.shape, spec.dtype)
    launch = backend_for(values, "sampling.ms_deform_attn").ms_deform_attn
    launch(attention, result.reshape(*spec.shape[:2], *values.shape[2:]))
    return result


@backward_of(ms_deform_attn, MSDeformAttnGradients)
def ms_deform_attn_backward(
    grad_output: ArrayLike,
    value: ArrayLike,
    spatial_shapes: Sequence[Sequence[int]],
    sampling_locations: ArrayLike,
    attention_weights: ArrayLike,
    *,
    wrt: _Differentiable | Sequence[_Differentiable] = _DIFFERENTIABLE,
    deterministic: bool = False,
) -> MSDeformAttnGradients:
    """The gradients of `ms_deform_attn`'s value, locations and weights.

    Parameters
    ----------
    grad_output : [B, Q, heads * D] array
        The gradient of the result, in any real dtype.
    value, spatial_shapes, sampling_locations, attention_weights
        As they were given to `ms_deform_attn`.
    wrt : str or sequence of str
        The arguments whose gradients to compute.
    deterministic : bool
        If True, a GPU gives the same bits on every run, more slowly. The CPU is always
        deterministic, and so are the gradients of the locations and the weights.

    Returns
    -------
    MSDeformAttnGradients
        Each with its argument's shape and dtype; integers get floats. A NaN location adds nothing
        to the value's gradient, and the gradients of that location and its weight are NaN.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> value = np.float32([0, 10, 20, 30]).reshape(1, 4, 1, 1)
    >>> centre, weight = np.full((1, 1, 1, 1, 1, 2), 0.5), np.ones((1, 1, 1, 1, 1))
    >>> grads = cuvision.ms_deform_attn_backward([[[1]]], value, [(2, 2)], centre, weight)
    >>> grads.sampling_locations.ravel(), grads.attention_weights.ravel()
    (array([20., 40.]), array([15.]))
    """
    op = "ms_deform_attn_backward"
    wanted = check_wrt(op, wrt, _DIFFERENTIABLE)
    deterministic = check_flag(op, "deterministic", deterministic)
    grads, *arrays = take_arrays(
        op,
        grad_output=grad_output,
        value=value,
        sampling_locations=sampling_locations,
        attention_weights=attention_weights,
    )
    values, locations, weights = arrays
    spec, attention = _check(op, values, spatial_shapes, locations, weights)
    grads = check_grad_output(op, grads, spec.shape, spec.dtype)

    computed: list[Array | None] = [None, None, None]
    if values.size and weights.size:
        backend = backend_for(values, "sampling.ms_deform_attn")
        grads = grads.reshape(*spec.shape[:2], *values.shape[2:])
        if wanted[0]:
            computed[0] = backend.ms_deform_attn_backward_value(grads, attention, deterministic)
        if any(wanted[1:]):
            computed[1:] = backend.ms_deform_attn_backward_samples(grads, attention)

    def finished(gradient: Array | None, argument: Array) -> Array:
        dtype = gradient_dtype(argument.dtype, compute_dtype_for(spec.dtype))
        if gradient is None:
            return new_full(values, argument.shape, dtype)
        return converted(gradient.reshape(argument.shape), dtype)

    fields = zip(wanted, computed, arrays, strict=True)
    return MSDeformAttnGradients(
        *[finished(gradient, argument) if wants else None for wants, gradient, argument in fields]
    )


@shape_function(ms_deform_attn)
def _check(
    op: str, value: Any, spatial_shapes: Any, sampling_locations: Any, attention_weights: Any
) -> tuple[ArraySpec, Attention]:
    value, locations, weights = take_arrays(
        op, value=value, sampling_locations=sampling_locations, attention_weights=attention_weights
    )
    if value.ndim != 4:
        remedy = "; split the heads with value.reshape(B, S, heads, -1)" * (value.ndim == 3)
        raise ValueError(f"{op}: value must be [B, S, heads, D], got {value.shape}{remedy}")
    check_data(op, "value", value)
    batch, pixels, heads, _ = value.shape
    sizes = _check_sizes(op, spatial_shapes, pixels)
    shape = locations.shape
    if len(shape) != 6 or (shape[0], *shape[2:4], shape[5]) != (batch, heads, len(sizes), 2):
        raise ValueError(
            f"{op}: sampling_locations must be [{batch}, Q, {heads}, {len(sizes)}, points, 2] for "
            f"value of shape {value.shape} on {len(sizes)} levels, got {shape}"
        )
    if weights.shape != shape[:-1]:
        raise ValueError(
            f"{op}: attention_weights must be {shape[:-1]}, one for each location, "
            f"got {weights.shape}"
        )
    flat = batch, shape[1], math.prod(shape[2:5])
    if flat[2] >= AXIS_LIMIT:
        raise ValueError(f"{op}: a query must have fewer than 2**31 samples, got {flat[2]}")
    locations, weights = locations.reshape(*flat, 2), weights.reshape(*flat)
    result = ArraySpec((*flat[:2], math.prod(value.shape[2:])), value.dtype)
    return result, Attention(
        value, sizes, as_readable(locations, value), as_readable(weights, value)
    )


def _check_sizes(op: str, spatial_shapes: Any, pixels: int) -> tuple[tuple[int, int], ...]:
    (table,) = take_arrays(op, spatial_shapes=spatial_shapes)
    if type(table) is not np.ndarray:
        raise ValueError(
            f"{op}: spatial_shapes must be on the host, since reading it from a GPU would sync; "
            "pass spatial_shapes.tolist()"
        )
    if table.ndim != 2 or table.shape[1] != 2 or not 1 <= len(table) <= MAX_LEVELS:
        raise ValueError(
            f"{op}: spatial_shapes must be a (height, width) for each of 1 to {MAX_LEVELS} levels, "
            f"got shape {table.shape}"
        )
    if table.dtype.kind not in "iu":
        raise TypeError(f"{op}: spatial_shapes must hold integers, got {table.dtype}")
    sizes = tuple((height, width) for height, width in table.tolist())
    if min(map(min, sizes)) < 1 or sum(map(math.prod, sizes)) != pixels:
        raise ValueError(
            f"{op}: spatial_shapes must be positive, with areas that sum to value's S of {pixels}, "
            f"got {list(sizes)}"
        )
    return sizes


@samples_of(ms_deform_attn)
def _samples(data: SampleData) -> Iterator[Arguments]:
    value, locations = data.values(2, 80, 2, CHANNELS), data.coordinates(2, 9, 2, 2, 4, 2, low=0)
    yield arguments(value, ((8, 8), (4, 4)), locations, data.values(2, 9, 2, 2, 4))
