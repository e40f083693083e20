"""Array intake: the caller's arguments, as arrays of real numbers on one device."""

from collections.abc import Container
from typing import Any

import numpy as np

from cuvision._core.devices import uploaded
from cuvision._core.dispatch.placeholders import Placeholder, Variable
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import UINT8, Array, is_bfloat16
from cuvision._core.interop.view import view_array

AXIS_LIMIT = 2**31
_NATIVE_TYPES = (np.ndarray, Placeholder, ArraySpec)
_COMMON_DTYPES = frozenset(map(np.dtype, ["f2", "f4", "f8", "u1", "i4", "i8"]))


def take_arrays(op: str, **arguments: Any) -> list[Array]:
    return take_named_arrays(op, arguments)


def take_named_arrays(
    op: str, arguments: dict[str, Any], may_be_bool: Container[str] = ()
) -> list[Array]:
    """The arguments as NumPy arrays, or as placeholders on one GPU, in the order given.

    Each is a view where possible. A list is copied to the other arguments' device, and an array
    is copied if kernels cannot read its byte order or alignment. Only the arguments that
    `may_be_bool` names may hold bools.
    """
    if all(map(_is_tidy, arguments.values())):
        return list(arguments.values())
    arrays: list[Array] = []
    devices: set[int | None] = set()  # a GPU's number, or None for the host
    for name, value in arguments.items():
        array: Array
        if type(value) in _NATIVE_TYPES:
            array = value
        elif isinstance(value, list | tuple):
            array = _from_list(op, name, value)
        else:
            array = view_array(op, name, value)
        dtype, size = array.dtype, array.size
        if dtype.kind not in ("fiub" if name in may_be_bool else "fiu") and not is_bfloat16(dtype):
            raise TypeError(f"{op}: {name} must hold integers or floats, got {dtype}")
        # A symbolic size is checked when the call runs.
        if type(size) is int and not 0 < size < AXIS_LIMIT and max(array.shape) >= AXIS_LIMIT:
            raise ValueError(
                f"{op}: each axis of {name} must be shorter than 2**31, got {array.shape}"
            )
        if type(array) is np.ndarray:
            devices.add(None)
            if not (dtype.isnative and array.flags.aligned):
                array = array.astype(dtype.newbyteorder("="))
        elif type(array) is not ArraySpec:  # a spec is on no device
            devices.add(array.device.id)
            # A real CuPy array gets here only when mixed with host data, which is refused below.
            if type(array) is Placeholder and not array.has_aligned_elements:
                array = _aligned_on_gpu(array)
        arrays.append(array)
    return arrays if len(devices) < 2 else _on_one_gpu(op, arguments, arrays)


def take_parameter(op: str, name: str, value: Any, data_name: str, data: Array) -> Array:
    """Take a small argument, such as a matrix, which may be on the host or on `data`'s device."""
    value = unwrap_float(value)
    if type(value) is Variable or _is_tidy(value):
        return value
    (array,) = take_named_arrays(op, {name: value})
    if type(array) is np.ndarray:
        return array
    return take_named_arrays(op, {data_name: data, name: array}, may_be_bool={data_name})[1]


def unwrap_float(value: Any) -> Any:
    """A `Variable` float as the float, so that it is refused for an array as it is on the host."""
    return value.example if type(value) is Variable and type(value.example) is float else value


def _is_tidy(value: Any) -> bool:
    """Whether `value` is a NumPy array that needs no check and no copy, as most are."""
    return (
        type(value) is np.ndarray
        and value.dtype in _COMMON_DTYPES
        and 0 < value.size < AXIS_LIMIT
        and value.flags.aligned
    )


def _from_list(op: str, name: str, values: Any) -> Array:
    try:
        return np.array(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(
            f"{op}: {name} must be an array, or nested lists of numbers with rows of one length; "
            "stack a list of arrays first"
        ) from error


def _aligned_on_gpu(array: Placeholder) -> Placeholder:
    """An aligned copy, made byte by byte: a misaligned load faults even in CuPy's own copy."""
    as_bytes = array[..., None].view(UINT8).copy()
    return as_bytes.strided(array.shape, as_bytes.strides[:-1], array.dtype)


def _on_one_gpu(op: str, arguments: dict[str, Any], arrays: list[Array]) -> list[Array]:
    """Upload the arrays that came as lists. Raise unless all the others are on one device."""
    non_lists = {
        name: array
        for (name, value), array in zip(arguments.items(), arrays, strict=True)
        if not isinstance(value, list | tuple)
    }
    if len(set(map(place_of, non_lists.values()))) > 1:
        devices = ", ".join(f"{name} on {place_of(array)}" for name, array in non_lists.items())
        raise ValueError(
            f"{op}: all arrays must be on one device, got {devices}; "
            "move them with cupy.asarray or cupy.asnumpy"
        )
    like = next(iter(non_lists.values()))
    return [uploaded(array, like) if type(array) is np.ndarray else array for array in arrays]


def place_of(array: Array) -> str:
    return "the CPU" if type(array) is np.ndarray else f"GPU {array.device.id}"
