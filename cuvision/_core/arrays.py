"""Array intake: whatever the caller passed, as arrays of real numbers on one device."""

import math
import sys
from typing import Any

import numpy as np

from cuvision._core.dtypes import Array, is_bfloat16
from cuvision._core.interchange import view_array

AXIS_LIMIT = 2**31


def take_arrays(op: str, **arguments: Any) -> list[Array]:
    return take_named_arrays(op, arguments)


def take_named_arrays(op: str, arguments: dict[str, Any], kinds: str = "fiu") -> list[Array]:
    """The arguments as NumPy or CuPy arrays on one device, in the order given.

    They are views, unless they came as lists, which follow the other arguments' device, or in
    a byte order or an alignment that kernels cannot read. `kinds` are the dtype kinds allowed.
    """
    arrays, gpu_array = [], getattr(sys.modules.get("cupy"), "ndarray", None)
    places: set[int | None] = set()  # a GPU's number, None for the host, or -1 if yet to be settled
    for name, value in arguments.items():
        if type(value) is np.ndarray or type(value) is gpu_array:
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
            memory = array.data
            places.add(memory.device_id if size else -1)
            if math.gcd(memory.ptr, *array.strides) % dtype.itemsize:
                array = _aligned_on_gpu(array)
        arrays.append(array)
    return arrays if len(places) == 1 and -1 not in places else _on_one_gpu(op, arguments, arrays)


def take_parameter(op: str, name: str, value: Any, data_name: str, data: Array) -> Array:
    """A small argument, which may be on the host wherever the data is."""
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


def _aligned_on_gpu(array: Array) -> Array:
    """A copy made byte by byte: a misaligned load faults even in CuPy's own copy."""
    cupy = sys.modules["cupy"]
    with array.device:
        shape, strides = (*array.shape, array.itemsize), (*array.strides, 1)
        memory = cupy.ndarray(shape, np.uint8, array.data, strides).copy().data
        return cupy.ndarray(array.shape, array.dtype, memory)


def _on_one_gpu(op: str, arguments: dict[str, Any], arrays: list[Array]) -> list[Array]:
    given = [
        (name, None if type(array) is np.ndarray else array.data.device_id, array.size)
        for (name, value), array in zip(arguments.items(), arrays, strict=True)
        if not isinstance(value, list | tuple)
    ]
    # An empty GPU array is a null pointer, which is on no GPU in particular.
    devices = {device for _, device, size in given if size or device is None}
    if len(devices) > 1 or None in devices:
        places = ", ".join(
            f"{name} on {'the CPU' if device is None else f'GPU {device}'}"
            for name, device, _ in given
        )
        raise ValueError(
            f"{op}: all arrays must be on one device, got {places}; "
            "move them with cupy.asarray or cupy.asnumpy"
        )
    cupy = sys.modules["cupy"]
    with cupy.cuda.Device(devices.pop() if devices else given[0][1]):
        return [
            cupy.asarray(array) if array.size else cupy.empty(array.shape, array.dtype)
            for array in arrays
        ]
