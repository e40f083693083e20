"""Finding the plan for a call on CuPy arrays, or making it."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import cupy
import numpy as np

from cuvision._core.arrays import take_named_arrays
from cuvision._core.casting import autocast_dtype
from cuvision._core.dtypes import Array
from cuvision._core.frameworks import is_instance
from cuvision._core.operation import Operation, is_foreign_array
from cuvision._core.placeholders import ALIGNMENT, Buffer, Placeholder, derived
from cuvision._gpu.foreign import call_with_foreign_arrays
from cuvision._gpu.plans import Plan, Planner

_MOST_STEPS = 1 << 15  # in all the plans that are kept, at about 1 KB each
_PLAIN_TYPES = frozenset({int, float, bool, str, type(None)})
_CONSTANTS = (int, float, str, type, np.dtype)
_LISTS = (list, tuple)
_COLLECTIONS = (*_LISTS, set, frozenset)
_HOST_ARRAYS = (np.ndarray, *_LISTS)
_NO_ERRORS: Mapping[int, str] = MappingProxyType({})
# In a key: this call's plan holds data that the key does not, so it must not be kept.
_UNREPEATABLE = object()


class _Plans(dict[tuple[Any, ...], Plan]):
    """Emptied when full: most programs repeat a few shapes, but the number of boxes varies."""

    steps = 0

    def keep(self, key: tuple[Any, ...], plan: Plan) -> None:
        self.steps += plan.length + 1
        if self.steps > _MOST_STEPS:
            self.clear()
            self.steps = plan.length + 1
        self[key] = plan


plans = _Plans()


def call(
    op: Operation,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    write_errors: Mapping[int, str] = _NO_ERRORS,
) -> Any:
    """`write_errors` says, by the id of a view of another library's array, why it is read-only."""
    # The key has all that the plan may depend on. Types are in it because 1 == 1.0 == True.
    key = [op.function, autocast_dtype(), len(args), *kwargs]
    arrays: list[Array] = []
    values: list[Any] = []
    for name, value in (*zip(op.parameters, args, strict=False), *kwargs.items()):
        kind = type(value)
        if kind is float and name in op.values:
            key.append(kind)
            values.append(value)
        elif kind in _PLAIN_TYPES:
            key += kind, value
        elif name not in op.arrays:
            _describe_option(value, key)
        elif isinstance(value, cupy.ndarray):
            _describe_array(value, key, arrays)
        elif name in op.values and isinstance(value, _HOST_ARRAYS):
            array = _host_array(op, name, value)
            key += np.ndarray, array.shape, array.dtype
            values.append(array.tobytes())
        elif not _describe_other(value, key, arrays):
            return call_with_foreign_arrays(op, args, kwargs, call)
    if write_errors:
        key += [write_errors.get(id(array)) for array in arrays]
    plan = plans.get(frozen := tuple(key))
    if plan is None:
        plan = _make_plan(op, args, kwargs, arrays, write_errors)
        if _UNREPEATABLE not in key:
            plans.keep(frozen, plan)
    return plan.run([array.data for array in arrays], values)


def _host_array(op: Operation, name: str, value: Any) -> Array:
    return value if type(value) is np.ndarray else take_named_arrays(op.name, {name: value})[0]


def _describe_array(array: Array, key: list[Any], arrays: list[Array]) -> None:
    memory = array.data
    key += array.shape, array.strides, array.dtype, memory.ptr % ALIGNMENT, memory.device_id
    arrays.append(array)


def _describe_other(value: Any, key: list[Any], arrays: list[Array]) -> bool:
    """For a list, or anything else in an array's place. False for another library's array."""
    is_list = isinstance(value, _LISTS)
    key += type(value), len(value) if is_list else None
    for entry in value if is_list else [value]:
        if isinstance(entry, cupy.ndarray):
            _describe_array(entry, key, arrays)
        elif is_foreign_array(entry) and not isinstance(entry, np.ndarray):
            return False
        elif isinstance(value, np.generic):
            _describe_option(entry, key)
        elif key[-1] is not _UNREPEATABLE:  # a list of numbers is uploaded from the plan
            key.append(_UNREPEATABLE)
    return True


def _describe_option(value: Any, key: list[Any]) -> None:
    kind = type(value)
    key.append(kind)
    if isinstance(value, _COLLECTIONS):
        key.append(len(value))
        for entry in value:
            if type(entry) in _PLAIN_TYPES:
                key += type(entry), entry
            else:
                _describe_option(entry, key)
    elif isinstance(value, _CONSTANTS) or is_instance(value, "torch", "dtype"):
        key.append(value)
    elif hasattr(kind, "tolist") and hasattr(kind, "dtype"):  # a scalar, or a size in an array
        key.append(value.dtype)
        _describe_option(value.tolist(), key)
    else:
        key.append(_UNREPEATABLE)


def _make_plan(
    op: Operation,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    arrays: list[Array],
    write_errors: Mapping[int, str],
) -> Plan:
    # An empty array is a null pointer, which is on no GPU in particular.
    device = next((array for array in arrays if array.size), arrays[0]).device
    planner, slots = Planner(device, len(arrays)), iter(range(len(arrays)))

    def placeholder_for(array: Any) -> Any:
        if not isinstance(array, cupy.ndarray):
            return array
        buffer = Buffer(
            planner, next(slots), array.device if array.size else device,
            array.data.ptr % ALIGNMENT, write_errors.get(id(array)),
        )  # fmt: skip
        return Placeholder(buffer, array.shape, array.dtype, array.strides)

    def stand_in(name: str, value: Any) -> Any:
        """This must take arrays and values in the order that `call` does."""
        if name in op.values and type(value) is float:
            return planner.value(value)
        if name not in op.arrays:
            return value
        if name in op.values and isinstance(value, _HOST_ARRAYS):
            take_named_arrays(op.name, {name: value})  # for its checks
            array = _host_array(op, name, value)
            return derived(np.ndarray, array.shape, array.dtype, planner.value(array.tobytes()))
        if isinstance(value, list | tuple):
            return list(map(placeholder_for, value))
        return placeholder_for(value)

    args = *map(stand_in, op.parameters, args), *args[len(op.parameters) :]
    result = op.function(*args, **{name: stand_in(name, value) for name, value in kwargs.items()})
    return planner.finish(None if kwargs.get("out") is not None else result)
