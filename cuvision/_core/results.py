"""The forms that an op's result takes: an array, or a tuple, list or record of them."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any


def unpacked(result: Any) -> tuple[Sequence[Any], Callable[..., Any]]:
    """Its fields, and a function that takes such fields and gives a result of the same form."""
    if type(result) is tuple:
        return result, lambda *fields: fields
    if type(result) is list:
        return result, lambda *fields: list(fields)
    if dataclasses.is_dataclass(result):
        return list(vars(result).values()), type(result)
    return [result], lambda field: field


def with_arrays(result: Any, convert: Callable[[Any], Any]) -> Any:
    """`result` with each of its arrays converted."""
    fields, rebuild = unpacked(result)
    return rebuild(*[convert(field) if hasattr(field, "dtype") else field for field in fields])
