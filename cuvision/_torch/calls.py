"""A call with its tensors taken out, and its form as the arguments of a custom op."""

import ast
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias, cast

import torch
from torch import Tensor

from cuvision._core.dispatch.adapters import CONSTANT_TYPES, as_constant
from cuvision._core.dispatch.entries import ArrayRecord, Entry
from cuvision._core.dtypes import dtype_name

SCHEMA = "(Tensor[] tensors, SymInt[] integers, float[] floats, str form) -> Tensor[]"
Encoded: TypeAlias = tuple[list[int], list[float], str]  # the arguments that follow the tensors

_NUMBERS = (int, float, torch.SymInt, torch.SymFloat)


@dataclasses.dataclass(slots=True)
class Call:
    op: Entry
    # Each tensor is replaced by an Ellipsis, and each record by {its class's name: its fields}.
    arguments: dict[str, Any]
    owners: list[str]  # the argument that each tensor came from
    half: str | None  # the dtype of `torch.autocast`, if that is on
    updated: list[int]  # the positions of the tensors that the op updates

    def filled(self, arrays: Iterable[Any]) -> dict[str, Any]:
        """The arguments, with `arrays` in the places of the tensors."""
        remaining, arguments = iter(arrays), self.arguments.copy()
        for name, value in arguments.items():
            if value is ...:
                arguments[name] = next(remaining)
            elif name in self.owners:
                arguments[name] = _filled(value, remaining)
        return arguments


def take_apart(op: Entry, given: dict[str, Any]) -> tuple[Call, list[Tensor]]:
    tensors: list[Tensor] = []
    owners: list[str] = []
    arguments, device = given.copy(), "cpu"
    for name, value in given.items():
        if name not in op.arrays:
            if type(value) not in CONSTANT_TYPES:
                arguments[name] = _as_option(op.name, name, value)
        elif type(value) is Tensor:
            arguments[name] = ...
            tensors.append(value)
            owners.append(name)
        else:
            arguments[name] = _without_tensors(op, name, value, tensors, True)
            owners += [name] * (len(tensors) - len(owners))
    if not tensors:
        raise TypeError(f"{op.name}: {op.arrays[0]} must be a tensor, or hold at least one")
    for tensor in tensors:
        device = "cuda" if tensor.is_cuda else device
    half = None
    if torch.is_autocast_enabled(device):
        half = dtype_name(torch.get_autocast_dtype(device))
    names = op.updates(arguments)
    updated = [at for at, name in enumerate(owners) if name in names] if names else []
    for at in updated:  # the op itself sees only copies
        if sum([tensor is tensors[at] for tensor in tensors]) > 1:
            raise ValueError(
                f"{op.name}: {owners[at]} must not be another argument too; pass a copy"
            )
    return Call(op, arguments, owners, half, updated), tensors


def _as_option(op: str, name: str, value: Any) -> Any:
    return dtype_name(value) if name == "dtype" else as_constant(op, name, value, _check_readable)


def _without_tensors(
    op: Entry, name: str, value: Any, tensors: list[Tensor], may_be_tensor: bool
) -> Any:
    if isinstance(value, Tensor) and may_be_tensor:
        tensors.append(value)
        return ...
    if isinstance(value, (list, tuple)):
        is_taken = may_be_tensor and name in op.array_lists
        return [_without_tensors(op, name, entry, tensors, is_taken) for entry in value]
    if isinstance(value, ArrayRecord):
        fields = {
            each.name: getattr(value, each.name) for each in dataclasses.fields(cast(Any, value))
        }
        for field, array in value.arrays().items():
            fields[field] = _without_tensors(op, name, array, tensors, True)
        return {type(value).__name__: fields}
    if value is None or (name in op.values and isinstance(value, _NUMBERS)):
        return value
    if name in op.values and getattr(value, "shape", None) == () and not isinstance(value, Tensor):
        return value.item()  # a NumPy scalar
    if isinstance(value, Tensor):
        raise TypeError(
            f"{op.name}: {name} must be one tensor, got a list; pass torch.stack({name})"
        )
    raise TypeError(
        f"{op.name}: {name} must be a tensor in cuvision.torch, got {type(value).__name__}; "
        "convert it with torch.as_tensor"
    )


def _check_readable(op: str, name: str, value: Any) -> None:
    """Raise for an option that is a tensor, unless its numbers can stand in for it."""
    if not isinstance(value, Tensor):
        return
    if value.requires_grad and torch.is_grad_enabled():
        raise ValueError(f"{op}: {name} gets no gradient, but requires one; pass {name}.detach()")
    if torch.compiler.is_compiling() or torch._C._functorch.is_functorch_wrapped_tensor(value):
        raise TypeError(
            f"{op}: {name} must be known when the call is traced, got a tensor; pass Python numbers"
        )


def _filled(value: Any, arrays: Iterator[Any]) -> Any:
    if value is ...:
        return next(arrays)
    if type(value) is list:
        return [_filled(entry, arrays) for entry in value]
    if type(value) is dict:
        ((name, fields),) = value.items()
        (record,) = (kind for kind in ArrayRecord.__subclasses__() if kind.__name__ == name)
        return record(**{field: _filled(entry, arrays) for field, entry in fields.items()})
    return value


def encoded(call: Call) -> Encoded:
    """The form is a Python literal, in which 0 stands for the next integer and 0.0 for a float."""
    integers: list[int] = []
    floats: list[float] = []

    def spelled(value: Any) -> str:
        if isinstance(value, (list, tuple)):
            entries = "".join([f"{spelled(entry)}," for entry in value])
            return f"[{entries}]" if isinstance(value, list) else f"({entries})"
        if isinstance(value, dict):
            return (
                "{" + "".join([f"'{key}':{spelled(entry)}," for key, entry in value.items()]) + "}"
            )
        if value is ...:
            return "..."
        if value is None or isinstance(value, (bool, str)):
            return repr(value)
        if isinstance(value, (int, torch.SymInt)):
            integers.append(value)
            return "0"
        if isinstance(value, (float, torch.SymFloat)):
            floats.append(value)
            return "0.0"
        raise TypeError(
            f"{call.op.name}: options must be numbers, strings or sequences of them, "
            f"got {type(value).__name__}"
        )

    form = spelled((call.arguments, call.owners, call.half, call.updated))
    return integers, floats, form


def decoded(op: Entry, integers: list[int], floats: list[float], form: str) -> Call:
    return Call(op, *_reader_of(form)({int: iter(integers), float: iter(floats)}))


@functools.lru_cache(maxsize=1024)
def _reader_of(form: str) -> Callable[[dict[type, Iterator[Any]]], Any]:
    return functools.partial(_with_numbers, ast.literal_eval(form))


def _with_numbers(value: Any, numbers: dict[type, Iterator[Any]]) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: _with_numbers(entry, numbers) for key, entry in value.items()}
    if kind is list or kind is tuple:
        return kind([_with_numbers(entry, numbers) for entry in value])
    return next(numbers[kind]) if kind in numbers else value
