"""What the backward functions share."""

import itertools
from typing import Any

from cuvision._core.devices import converted, new_result
from cuvision._core.dtypes import Array, DType, compute_dtype, is_float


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
