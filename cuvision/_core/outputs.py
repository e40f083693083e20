"""Arguments that are written to, such as `out`."""

import functools
import math
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from cuvision._core.allocation import address_of
from cuvision._core.arrays import place_of
from cuvision._core.dispatch.placeholders import Placeholder
from cuvision._core.dispatch.strides import Axes, byte_range
from cuvision._core.dtypes import Array, DType
from cuvision._core.images import check_result_dtype
from cuvision._core.interop.export import is_immutable
from cuvision._core.interop.view import view_array

# The limit on NumPy's search for a shared element, which can take exponential time.
_MAX_OVERLAP_WORK = 100_000


def take_output(
    op: str, out: Any, shape: tuple[int, ...], dtype: DType | None, **inputs: Array
) -> Array:
    """Return a view of `out`. Raise unless a result of this shape and type can be written to it.

    If `dtype` is None, `out` may have any type that an op's `dtype` argument accepts.
    """
    view = view_in_place(op, "out", out)
    if view.shape != shape:
        raise ValueError(f"{op}: out must have the result's shape, {shape}, got {view.shape}")
    if dtype is None:
        check_result_dtype(op, "out's dtype", view.dtype)
    elif view.dtype != dtype:
        raise TypeError(f"{op}: out must have the result's dtype, {dtype}, got {view.dtype}")
    check_writable(op, "out", out, view, inputs)
    return view


def view_in_place(op: str, name: str, value: Any) -> Array:
    """A view of `value`. Unlike `take_arrays`, this never copies."""
    return value if type(value) is Placeholder else view_array(op, name, value)


def write_error(value: Any, is_writable: bool) -> str | None:
    """Why kernels cannot write to `value`, or None. `is_writable` is what its export says."""
    if hasattr(value, "is_neg") and value.is_neg():  # `view_array` has to copy such a tensor
        return "must not be a lazily negated view; pass a fresh tensor"
    if is_immutable(value) or not is_writable:
        return f"must be writable, got a read-only {type(value).__name__}"
    return None


def check_writable(op: str, name: str, value: Any, view: Array, inputs: dict[str, Array]) -> None:
    """Raise unless kernels can write to `value` through its `view` without changing `inputs`."""
    is_planned = type(view) is Placeholder
    if is_planned:
        error = view.buffer.write_error
    else:
        error = write_error(value, type(view) is not np.ndarray or view.flags.writeable)
    if error:
        raise ValueError(f"{op}: {name} {error}")
    for other, array in inputs.items():
        if place_of(view) != place_of(array):
            raise ValueError(
                f"{op}: {name} must be on the device of {other}, {place_of(array)}, "
                f"got {place_of(view)}"
            )
    if view.size == 0:
        return
    if is_planned:
        is_aligned = view.has_aligned_elements
    else:
        is_aligned = math.gcd(address_of(view), *view.strides) % view.itemsize == 0
    if not is_aligned:
        raise ValueError(f"{op}: {name} must be aligned to its elements; pass a fresh array")
    if any(length > 1 and not step for length, step in zip(view.shape, view.strides, strict=True)):
        raise ValueError(f"{op}: {name} must not be a broadcast view; pass a copy")
    for other, array in inputs.items():
        message = f"{op}: {name} must not overlap {other}; pass a copy of one"
        if not is_planned:
            if _may_overlap(view, array):
                raise ValueError(message)
        elif array.size:  # addresses differ between calls, so the plan checks them each time
            check = functools.partial(
                _check_disjoint, _Footprint.of(view), _Footprint.of(array), message
            )
            view.plan.on_addresses(check, view, array)


class _Footprint(NamedTuple):
    """A GPU array's layout, and the [start, stop) bytes that it spans from its address."""

    start: int
    stop: int
    shape: Axes
    strides: Axes
    itemsize: int

    @classmethod
    def of(cls, array: Placeholder) -> "_Footprint":
        layout = array.shape, array.strides, array.itemsize
        return cls._make((*byte_range(*layout), *layout))

    def at(self, address: int) -> Array:
        """A NumPy array at the same addresses, which must never be read."""
        interface = {
            "data": (address, True),
            "shape": self.shape,
            "strides": self.strides,
            "typestr": f"|V{self.itemsize}",
            "version": 3,
        }
        return np.asarray(SimpleNamespace(__array_interface__=interface))


def _check_disjoint(
    first: _Footprint, second: _Footprint, message: str, first_address: int, second_address: int
) -> None:
    ranges_overlap = (
        first.start - second.stop < second_address - first_address < first.stop - second.start
    )
    if ranges_overlap and _may_overlap(first.at(first_address), second.at(second_address)):
        raise ValueError(message)


def _may_overlap(first: Array, second: Array) -> bool:
    return bool(np.may_share_memory(first, second, max_work=_MAX_OVERLAP_WORK))  # type: ignore[arg-type]
