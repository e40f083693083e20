"""Launches that are worked out once for each geometry, since a program repeats its shapes."""

import functools
import math
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, cast

from cupy import ndarray

Planner = TypeVar("Planner", bound=Callable[..., Any])

_MOST_PLANS = 4096  # the number of boxes varies from call to call
_ALIGNMENT = 16  # no kernel asks for more

_plans: dict[tuple[Any, ...], Any] = {}


def planned(planner: Planner) -> Planner:
    """Cache a function of hashable values and of arrays' shapes, strides, dtypes and alignments.

    It must not read anything else of an array, or keep one.
    """

    @functools.wraps(planner)
    def plan(*arguments: Any) -> Any:
        facts = [
            (given.shape, given.strides, given.dtype, given.data.ptr % _ALIGNMENT)
            if isinstance(given, ndarray)
            else given
            for given in arguments
        ]
        key = (planner, *facts)
        found = _plans.get(key)
        if found is None:
            if len(_plans) >= _MOST_PLANS:
                _plans.clear()
            found = _plans[key] = planner(*arguments)
        return found

    return cast(Planner, plan)


def as_key(numbers: Iterable[float]) -> tuple[float, ...]:
    """For a planner's arguments, where a NaN equals only the very same object."""
    return tuple([number if number == number else math.nan for number in numbers])
