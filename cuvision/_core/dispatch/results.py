"""The forms that an op's result takes: an array, or a tuple, list or record of them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any


def unpacked(result: Any) -> tuple[Sequence[Any], Callable[..., Any]]:
    """A result's fields, and a function that builds a result of the same form from new fields."""
    if type(result) is tuple:
        return result, lambda *fields: fields
    if type(result) is list:
        return result, lambda *fields: list(fields)
    if dataclasses.is_dataclass(result):
        return list(vars(result).values()), type(result)
    return [result], lambda field: field


def arrays_of(result: Any) -> list[Any]:
    """A result's arrays, without the gradients that are None."""
    if hasattr(result, "dtype"):
        return [result]
    return [field for field in unpacked(result)[0] if field is not None]


def with_arrays(result: Any, convert: Callable[[Any], Any]) -> Any:
    """`result` with each of its arrays converted, except those that a record keeps on the host."""
    fields, rebuild = unpacked(result)
    count = len(fields) - getattr(result, "trailing_host_fields", 0)
    converted = [convert(field) if hasattr(field, "dtype") else field for field in fields[:count]]
    return rebuild(*converted, *fields[count:])


def with_out(result: Any, out: Any) -> Any:
    """`result` with `out` in the place of its first array."""
    fields, rebuild = unpacked(result)
    return rebuild(out, *fields[1:])
