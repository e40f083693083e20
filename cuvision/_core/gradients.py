"""What the backward functions share, and the records that they return."""

from dataclasses import dataclass
from typing import Any

from cuvision._core.arrays import converted
from cuvision._core.dtypes import Array, DType, compute_dtype, is_float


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
