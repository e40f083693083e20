"""Array intake: whatever the caller passed, as arrays of real numbers on one device."""

from typing import Any

import numpy as np

from cuvision._core.devices import uploaded
from cuvision._core.dtypes import UINT8, Array, is_bfloat16
from cuvision._core.interchange import view_array
from cuvision._core.placeholders import Placeholder, Variable

AXIS_LIMIT = 2**31


def take_arrays(op: str, **arguments: Any) -> list[Array]:
    return take_named_arrays(op, arguments)


def take_named_arrays(op: str, arguments: dict[str, Any], kinds: str = "fiu") -> list[Array]:
    """The arguments as NumPy arrays, or as placeholders on one GPU, in the order given.

    They are views, unless they came as lists, which follow the other arguments' device, or in
    a byte order or an alignment that kernels cannot read. `kinds` are the dtype kinds allowed.
    """
    arrays: list[Array] = []
    places: set[int | None] = set()  # a GPU's number, or None for the host
    for name, value in arguments.items():
        array: Array
        if type(value) is np.ndarray or type(value) is Placeholder:
            array = value
        elif isinstance(value, list | tuple):
            array = _from_list(op, name, value)
        else:
            array = view_array(op, name, value)
        dtype, size = array.dtype, array.size
        if dtype.kind not in kinds and not is_bfloat16(dtype):
            raise TypeError(f"{op}: {name} must hold integers or floats, got {dtype}")
        if not 0 < size < AXIS_LIMIT and max(array.shape) >= AXIS_LIMIT:
            raise ValueError(
                f"{op}: each axis of {name} must be shorter than 2**31, got {array.shape}"
            )
        if type(array) is np.ndarray:
            places.add(None)
            if not (dtype.isnative and array.flags.aligned):
                array = array.astype(dtype.newbyteorder("="))
        else:
            places.add(array.device.id)
            # A real CuPy array comes only beside host data, and is about to be refused.
            if type(array) is Placeholder and not array.has_aligned_elements:
                array = _aligned_on_gpu(array)
        arrays.append(array)
    return arrays if len(places) == 1 else _on_one_gpu(op, arguments, arrays)


def take_parameter(op: str, name: str, value: Any, data_name: str, data: Array) -> Array:
    """A small argument, which may be on the host wherever the data is."""
    if type(value) is Variable:
        return value
    (array,) = take_named_arrays(op, {name: value})
    if type(array) is np.ndarray:
        return array
    return take_named_arrays(op, {data_name: data, name: array})[1]


def _from_list(op: str, name: str, values: Any) -> Array:
    try:
        return np.array(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ValueError(
            f"{op}: {name} must be an array, or nested lists of numbers with rows of one length; "
            "stack a list of arrays first"
        ) from error


def _aligned_on_gpu(array: Placeholder) -> Placeholder:
    """A copy made byte by byte: a misaligned load faults even in CuPy's own copy."""
    as_bytes = array.strided((*array.shape, array.itemsize), (*array.strides, 1), UINT8).copy()
    return as_bytes.strided(array.shape, as_bytes.strides[:-1], array.dtype)


def _on_one_gpu(op: str, arguments: dict[str, Any], arrays: list[Array]) -> list[Array]:
    """With the lists uploaded, if they are all that is elsewhere."""
    given = {
        name: array
        for (name, value), array in zip(arguments.items(), arrays, strict=True)
        if not isinstance(value, list | tuple)
    }
    if len(set(map(place_of, given.values()))) > 1:
        places = ", ".join(f"{name} on {place_of(array)}" for name, array in given.items())
        raise ValueError(
            f"{op}: all arrays must be on one device, got {places}; "
            "move them with cupy.asarray or cupy.asnumpy"
        )
    beside = next(iter(given.values()))
    return [uploaded(array, beside) if type(array) is np.ndarray else array for array in arrays]


def place_of(array: Array) -> str:
    return "the CPU" if type(array) is np.ndarray else f"GPU {array.device.id}"
