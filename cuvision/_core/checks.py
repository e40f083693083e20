"""Checks of scalar arguments. Each returns its value normalised for the backends."""

import math
import operator
from collections.abc import Mapping
from typing import Any, TypeVar, cast

import numpy as np

from cuvision._core.dtypes import DType, is_bfloat16
from cuvision._core.interop.export import is_instance

Choice = TypeVar("Choice")


def check_choice(op: str, name: str, value: Any, choices: Mapping[str, Choice]) -> Choice:
    if isinstance(value, str) and value in choices:
        return choices[value]
    error = ValueError if isinstance(value, str) else TypeError
    raise error(f"{op}: {name} must be one of {', '.join(map(repr, choices))}, got {value!r}")


def check_flag(op: str, name: str, value: Any) -> bool:
    # 0 and 1 pass: that is how ONNX attributes hold flags.
    if value is True or value is False or (isinstance(value, int | np.generic) and value in (0, 1)):
        return bool(value)
    raise TypeError(f"{op}: {name} must be True or False, got {value!r}")


def check_integer(
    op: str, name: str, value: Any, lowest: float = -math.inf, highest: float = math.inf
) -> int:
    if type(value) is int and lowest <= value <= highest:
        return value
    number: Any
    try:
        if is_instance(value, "torch", "SymInt"):  # as an int, it would hold for one size only
            number = value
        else:
            number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None:
        raise TypeError(f"{op}: {name} must be an integer, got {value!r}")
    if not lowest <= number <= highest:
        bound = f"at least {lowest}" if number < lowest else f"at most {highest}"
        raise ValueError(f"{op}: {name} must be {bound}, got {number}")
    return cast(int, number)


def check_number(op: str, name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if isinstance(value, np.generic | np.ndarray):
        is_number = value.ndim == 0 and (value.dtype.kind in "fiu" or is_bfloat16(value.dtype))
    else:
        converts = hasattr(value, "__float__") or hasattr(value, "__index__")
        is_scalar = converts and getattr(value, "shape", ()) == ()
        is_number = is_scalar and not isinstance(value, bool)
    if not is_number:
        raise TypeError(f"{op}: {name} must be a number, got {value!r}")
    try:
        return float(value)
    except OverflowError:
        return math.inf if value > 0 else -math.inf


def check_fraction(op: str, name: str, value: Any) -> float:
    number = check_number(op, name, value)
    if not 0 <= number <= 1:
        raise ValueError(f"{op}: {name} must be between 0 and 1, got {number}")
    return number


def check_eps(op: str, value: Any) -> float:
    """A number that is at least 0, and finite even in float32."""
    number = check_number(op, "eps", value)
    if not 0 <= number < 1e38:
        raise ValueError(f"{op}: eps must be finite and at least 0, got {number}")
    return number


def check_threshold(op: str, name: str, value: Any, compute_dtype: DType) -> float:
    """A number other than NaN, rounded to `compute_dtype`."""
    number = check_number(op, name, value)
    if math.isnan(number):
        raise ValueError(f"{op}: {name} must be a number, got nan")
    return rounded(number, compute_dtype)


def rounded(number: float, compute_dtype: DType) -> float:
    if abs(number) < 1e38:
        return float(compute_dtype.type(number))
    with np.errstate(over="ignore"):
        return float(compute_dtype.type(number))


def is_sequence(value: Any) -> bool:
    return isinstance(value, tuple | list) or getattr(value, "ndim", 0) == 1


def check_size(op: str, name: str, value: Any) -> tuple[int, int]:
    """A (height, width), from that pair or from one integer."""
    if not isinstance(value, (tuple, list)) and not getattr(value, "ndim", 0):
        side = check_integer(op, name, value, 1, 2**31 - 1)
        return side, side
    if len(value) != 2:
        raise ValueError(f"{op}: {name} must be an integer or (height, width), got {value!r}")
    return (
        check_integer(op, f"{name}[0]", value[0], 1, 2**31 - 1),
        check_integer(op, f"{name}[1]", value[1], 1, 2**31 - 1),
    )
