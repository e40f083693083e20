"""The records that ops take and give, as pytrees."""

import functools
from typing import Any

import jax

from cuvision._core import detections, gradients
from cuvision._core.dispatch.entries import ArrayRecord


def register_records() -> None:
    records: list[Any] = [*vars(detections).values(), *vars(gradients).values()]
    for record in [each for each in records if hasattr(each, "__dataclass_fields__")]:
        jax.tree_util.register_dataclass(record)
    for kind in ArrayRecord.__subclasses__():
        jax.tree_util.register_pytree_node(kind, _flatten, functools.partial(_unflatten, kind))


def _flatten(record: ArrayRecord) -> tuple[list[Any], tuple[tuple[str, Any], ...]]:
    options = dict(vars(record))
    return [options.pop(name) for name in record.array_fields], tuple(options.items())


def _unflatten(kind: type[ArrayRecord], options: Any, arrays: Any) -> ArrayRecord:
    # Skip the record's checks: JAX puts other things in the arrays' places, and `vmap` adds axes.
    record = object.__new__(kind)
    vars(record).update(zip(kind.array_fields, arrays, strict=True), **dict(options))
    return record
