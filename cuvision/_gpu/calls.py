"""Finding the plan for a call on CuPy arrays, or making it."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

import cupy
import numpy as np

from cuvision._core.arrays import take_named_arrays
from cuvision._core.autocast import autocast_dtype
from cuvision._core.dispatch.adapters import CONSTANT_TYPES
from cuvision._core.dispatch.entries import ArrayRecord, Entry
from cuvision._core.dispatch.operation import is_foreign_array
from cuvision._core.dispatch.placeholders import ALIGNMENT, Buffer, Placeholder, derived
from cuvision._core.dispatch.results import with_out
from cuvision._core.dtypes import Array
from cuvision._core.interop.export import is_instance
from cuvision._gpu.foreign import call_with_foreign_arrays
from cuvision._gpu.plans import Plan, Planner

_MAX_STEPS = 1 << 15  # the total over all cached plans; a step takes about 1 KB
_CONSTANTS = (int, float, str, type, np.dtype)
_LISTS = (list, tuple)
_COLLECTIONS = (*_LISTS, set, frozenset)
_HOST_ARRAYS = (np.ndarray, *_LISTS)
_NO_ERRORS: Mapping[int, str] = MappingProxyType({})
# Marks a key that does not capture everything its plan depends on. Such a plan is not cached.
_UNREPEATABLE = object()


class _PlanCache(dict[tuple[Any, ...], Plan]):
    """Plans by key, emptied when full: most programs repeat a few shapes, but box counts vary."""

    steps = 0

    def keep(self, key: tuple[Any, ...], plan: Plan) -> None:
        self.steps += plan.length + 1
        if self.steps > _MAX_STEPS:
            self.clear()
            self.steps = plan.length + 1
        self[key] = plan


plans = _PlanCache()


def call(
    op: Entry,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    write_errors: Mapping[int, str] = _NO_ERRORS,
) -> Any:
    """Run `op` through its plan, which is made first if the cache has none.

    `write_errors` maps the id of a view of another library's array to why it is read-only.
    """
    # The key has all that the plan may depend on. Types are in it because 1 == 1.0 == True.
    key = [op.body, autocast_dtype(), len(args), *kwargs]
    arrays: list[Array] = []
    values: list[Any] = []
    for name, value in (*zip(op.parameters, args, strict=False), *kwargs.items()):
        kind = type(value)
        if kind is float and name in op.values:
            key.append(kind)
            values.append(value + 0.0)  # plans compare values, so -0.0 must not differ from 0.0
        elif kind in CONSTANT_TYPES:
            key += kind, value
        elif name not in op.arrays:
            _describe_option(value, key)
        elif isinstance(value, cupy.ndarray):
            _describe_array(value, key, arrays)
        elif not _describe_argument(op, name, value, key, arrays, values):
            return call_with_foreign_arrays(op, args, kwargs, call)
    if write_errors:
        key += [write_errors.get(id(array)) for array in arrays]
    plan = plans.get(frozen := tuple(key))
    if plan is None:
        plan = _make_plan(op, args, kwargs, arrays, write_errors)
        if _UNREPEATABLE not in key:
            plans.keep(frozen, plan)
    return plan.run([array.data for array in arrays], values)


def _host_array(op: Entry, name: str, value: Any) -> Array:
    return value if type(value) is np.ndarray else take_named_arrays(op.name, {name: value})[0]


def _describe_array(array: Array, key: list[Any], arrays: list[Array]) -> None:
    memory = array.data
    key += array.shape, array.strides, array.dtype, memory.ptr % ALIGNMENT, memory.device_id
    arrays.append(array)


def _describe_argument(
    op: Entry, name: str, value: Any, key: list[Any], arrays: list[Array], values: list[Any]
) -> bool:
    """Add to `key` a description of an argument that stands for an array or a list of arrays.

    Return False if the argument is, or contains, another library's array.
    """
    entries = value if op.is_array_list(name, value) else [value]
    key += entries is value, len(entries)
    for entry in entries:
        if isinstance(entry, cupy.ndarray):
            _describe_array(entry, key, arrays)
        elif name in op.values and isinstance(entry, _HOST_ARRAYS):
            array = _host_array(op, name, entry)
            key += np.ndarray, array.shape, array.dtype
            values.append(array.tobytes())
        elif isinstance(entry, ArrayRecord):
            held = entry.arrays()
            key += type(entry), *(field for at, field in vars(entry).items() if at not in held)
            if not _describe_other(list(held.values()), key, arrays):
                return False
        elif not _describe_other(entry, key, arrays):
            return False
    return True


def _describe_other(value: Any, key: list[Any], arrays: list[Array]) -> bool:
    """As `_describe_argument`, for a single value or the entries of a plain list."""
    is_list = isinstance(value, _LISTS)
    key += type(value), len(value) if is_list else None
    for entry in value if is_list else [value]:
        if isinstance(entry, cupy.ndarray):
            _describe_array(entry, key, arrays)
        elif is_foreign_array(entry) and not isinstance(entry, np.ndarray):
            return False
        elif isinstance(value, np.generic):
            _describe_option(entry, key)
        elif key[-1] is not _UNREPEATABLE:  # the plan would hold this call's numbers
            key.append(_UNREPEATABLE)
    return True


def _describe_option(value: Any, key: list[Any]) -> None:
    kind = type(value)
    key.append(kind)
    if isinstance(value, _COLLECTIONS):
        key.append(len(value))
        for entry in value:
            if type(entry) in CONSTANT_TYPES:
                key += type(entry), entry
            else:
                _describe_option(entry, key)
    elif isinstance(value, _CONSTANTS) or is_instance(value, "torch", "dtype"):
        key.append(value)
    elif hasattr(kind, "tolist") and hasattr(kind, "dtype"):
        # An option given as a NumPy scalar or as an array, such as size=np.array([480, 640]).
        key.append(value.dtype)
        _describe_option(value.tolist(), key)
    else:
        key.append(_UNREPEATABLE)


def _make_plan(
    op: Entry,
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
        """The argument as the op sees it. Arrays and values must be taken in `call`'s order."""
        if name in op.values and type(value) is float:
            return planner.value(value + 0.0)
        if name not in op.arrays:
            return value
        if op.is_array_list(name, value):
            return [stand_in_for_array(name, entry) for entry in value]
        return stand_in_for_array(name, value)

    def stand_in_for_array(name: str, value: Any) -> Any:
        if isinstance(value, ArrayRecord):
            return value.map_arrays(placeholder_for)
        if name in op.values and isinstance(value, _HOST_ARRAYS):
            take_named_arrays(op.name, {name: value})  # for its checks
            array = _host_array(op, name, value)
            return derived(np.ndarray, array.shape, array.dtype, planner.value(array.tobytes()))
        if isinstance(value, list | tuple):
            return list(map(placeholder_for, value))
        return placeholder_for(value)

    args = *map(stand_in, op.parameters, args), *args[len(op.parameters) :]
    result = op.body(*args, **{name: stand_in(name, value) for name, value in kwargs.items()})
    return planner.finish(result if kwargs.get("out") is None else with_out(result, None))
