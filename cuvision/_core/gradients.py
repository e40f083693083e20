"""What the backward functions share, and the records that they return."""

import itertools
from dataclasses import dataclass
from typing import Any

from cuvision._core.arrays import converted, new_result
from cuvision._core.dtypes import Array, DType, compute_dtype, is_float
from cuvision._core.frameworks import to_framework


@dataclass(frozen=True, eq=False)
class GridSampleGradients:
    """The result of `grid_sample_backward`. A gradient that `wrt` left out is None.

    Attributes
    ----------
    input, grid : array or None
        Each with the shape and dtype of the argument of that name.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> image, grid = np.ones((1, 3, 8, 8)), np.zeros((1, 4, 4, 2))
    >>> grads = cuvision.grid_sample_backward(np.ones((1, 3, 4, 4)), image, grid, wrt="grid")
    >>> grads.input, grads.grid.shape
    (None, (1, 4, 4, 2))
    """

    input: Array | None
    grid: Array | None


@dataclass(frozen=True, eq=False)
class MSDeformAttnGradients:
    """The result of `ms_deform_attn_backward`. A gradient that `wrt` left out is None.

    Attributes
    ----------
    value, sampling_locations, attention_weights : array or None
        Each with the shape and dtype of the argument of that name.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> value, weights = np.ones((1, 4, 1, 8)), np.ones((1, 1, 1, 1, 1))
    >>> arguments = value, [(2, 2)], np.full((1, 1, 1, 1, 1, 2), 0.5), weights
    >>> grads = cuvision.ms_deform_attn_backward(np.ones((1, 1, 8)), *arguments, wrt="value")
    >>> grads.value.shape, grads.attention_weights
    ((1, 4, 1, 8), None)
    """

    value: Array | None
    sampling_locations: Array | None
    attention_weights: Array | None


@dataclass(frozen=True, eq=False)
class Conv2dGradients:
    """The result of `conv2d_backward`. A gradient that `wrt` left out is None.

    Attributes
    ----------
    input, weight, bias : array or None
        Each with the shape and dtype of the argument of that name, or None if that was.

    Examples
    --------
    >>> import numpy as np; from cuvision import nn
    >>> image, weight = np.ones((1, 3, 8, 8)), np.ones((4, 3, 3, 3))
    >>> grads = nn.conv2d_backward(np.ones((1, 4, 6, 6)), image, weight, wrt="weight")
    >>> grads.input, grads.weight.shape
    (None, (4, 3, 3, 3))
    """

    input: Array | None
    weight: Array | None
    bias: Array | None


@dataclass(frozen=True, eq=False)
class DeformConv2dGradients:
    """The result of `deform_conv2d_backward`. A gradient that `wrt` left out is None.

    Attributes
    ----------
    input, offset, weight, bias, mask : array or None
        Each with the shape and dtype of the argument of that name, or None if that was.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> arguments = np.ones((1, 3, 8, 8)), np.zeros((1, 18, 6, 6)), np.ones((4, 3, 3, 3))
    >>> grads = cuvision.deform_conv2d_backward(np.ones((1, 4, 6, 6)), *arguments)
    >>> grads.offset.shape, grads.mask
    ((1, 18, 6, 6), None)
    """

    input: Array | None
    offset: Array | None
    weight: Array | None
    bias: Array | None
    mask: Array | None


@dataclass(frozen=True, eq=False)
class BatchNormGradients:
    """The result of `batch_norm_backward`. A gradient that `wrt` left out is None.

    Attributes
    ----------
    input, weight, bias : array or None
        Each with the shape and dtype of the argument of that name, or None if that was.

    Examples
    --------
    >>> import numpy as np; from cuvision import nn
    >>> images, ones = np.ones((2, 3, 4, 4)), np.ones(3)
    >>> grads = nn.batch_norm_backward(images, images, ones, ones, bias=ones)
    >>> grads.weight, grads.bias
    (None, array([32., 32., 32.]))
    """

    input: Array | None
    weight: Array | None
    bias: Array | None


def check_wrt(op: str, wrt: Any, names: tuple[str, ...]) -> list[bool]:
    """For each of `names`, whether its gradient is wanted."""
    chosen = (wrt,) if isinstance(wrt, str) else wrt
    is_names = isinstance(chosen, tuple | list | set | frozenset) and all(
        isinstance(name, str) for name in chosen
    )
    if not is_names or not chosen or not set(chosen) <= set(names):
        raise (ValueError if is_names else TypeError)(
            f"{op}: wrt must name one or more of {', '.join(map(repr, names))}, got {wrt!r}"
        )
    return [name in chosen for name in names]


def new_gradients(
    op: str, wrt: Any, names: tuple[str, ...], arrays: dict[str, Array], real: DType
) -> dict[str, Array]:
    """Room for the gradient of each of `names` that is in both `wrt` and `arrays`."""
    wanted = itertools.compress(names, check_wrt(op, wrt, names))
    chosen = {name: arrays[name] for name in wanted if name in arrays}
    return {
        name: new_result(arrays["input"], array.shape, gradient_dtype(array.dtype, real))
        for name, array in chosen.items()
    }


def hand_back(gradients: dict[str, Array], names: tuple[str, ...], like: Any) -> list[Any]:
    """A record's fields."""
    return [to_framework(gradients[name], like) if name in gradients else None for name in names]


def check_grad_output(op: str, grads: Array, shape: tuple[int, ...], data: DType) -> Array:
    """`grads` in the data's dtype or in its compute type: neither is rounded to the other."""
    if grads.shape != shape:
        raise ValueError(
            f"{op}: grad_output must have the shape of the forward's result, {shape}, "
            f"got {grads.shape}"
        )
    is_readable = grads.dtype == data and is_float(data)
    return grads if is_readable else converted(grads, compute_dtype(data))


def gradient_dtype(argument: DType, real: DType) -> DType:
    return argument if is_float(argument) else real
