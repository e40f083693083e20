"""Arguments that are written to, such as `out`."""

import math
from types import SimpleNamespace
from typing import Any

import numpy as np

from cuvision._core.allocation import address_of
from cuvision._core.dtypes import Array, DType
from cuvision._core.frameworks import is_immutable
from cuvision._core.images import check_result_dtype
from cuvision._core.interchange import view_array

_MOST_WORK = 100_000  # steps in NumPy's search for a shared element, which may be exponential


def take_output(
    op: str, out: Any, shape: tuple[int, ...], dtype: DType | None, **inputs: Array
) -> Array:
    """A view of `out`, if a result of this shape and type can be written to it.

    With no `dtype`, it may have any that a `dtype` argument could name.
    """
    view = view_array(op, "out", out)
    if view.shape != shape:
        raise ValueError(f"{op}: out must have the result's shape, {shape}, got {view.shape}")
    if dtype is None:
        check_result_dtype(op, "out's dtype", view.dtype)
    elif view.dtype != dtype:
        raise TypeError(f"{op}: out must have the result's dtype, {dtype}, got {view.dtype}")
    check_writable(op, "out", out, view, inputs)
    return view


def check_writable(op: str, name: str, given: Any, view: Array, inputs: dict[str, Array]) -> None:
    """That kernels can write to `given` through its `view`, and leave `inputs` as they are."""
    if hasattr(given, "is_neg") and given.is_neg():  # which torch exports as a copy
        raise ValueError(f"{op}: {name} must not be a lazily negated view; pass a fresh tensor")
    if is_immutable(given) or (type(view) is np.ndarray and not view.flags.writeable):
        raise ValueError(f"{op}: {name} must be writable, got a read-only {type(given).__name__}")
    for other, array in inputs.items():
        if type(view) is not type(array) or (view.size and _device(view) != _device(array)):
            raise ValueError(
                f"{op}: {name} must be on the device of {other}, {_device(array)}, "
                f"got {_device(view)}"
            )
    if view.size == 0:
        return
    footprint = _footprint(view)
    if math.gcd(address_of(view), *footprint.strides) % view.itemsize:
        raise ValueError(f"{op}: {name} must be aligned to its elements; pass a fresh array")
    if any(length > 1 and not step for length, step in zip(view.shape, view.strides, strict=True)):
        raise ValueError(f"{op}: {name} must not be a broadcast view; pass a copy")
    for other, array in inputs.items():
        if _may_overlap(footprint, _footprint(array)):
            raise ValueError(f"{op}: {name} must not overlap {other}; pass a copy of one")


def _device(array: Array) -> str:
    return "the CPU" if type(array) is np.ndarray else f"GPU {array.data.device_id}"


def _footprint(array: Array) -> Array:
    """A NumPy array at the same addresses. That of a GPU array must never be read."""
    if type(array) is np.ndarray:
        return array
    interface = {
        "data": (array.data.ptr, True),
        "shape": array.shape,
        "strides": array.strides,
        "typestr": f"|V{array.itemsize}",
        "version": 3,
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface))


def _may_overlap(first: Array, second: Array) -> bool:
    return bool(np.may_share_memory(first, second, max_work=_MOST_WORK))  # type: ignore[arg-type]
