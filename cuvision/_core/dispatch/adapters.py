"""What `cuvision.jax` and `cuvision.torch` share: signatures, and the rules for gradients."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any

from cuvision._core.dispatch.entries import ENTRIES, Entry
from cuvision._core.dtypes import Array

CONSTANT_TYPES = frozenset({int, float, bool, str, type(None)})


def adapted_ops(
    names: Iterable[str],
    call: Callable[[Entry, dict[str, Any]], Any],
    module: str,
    needs_fixed_shape: bool,
) -> dict[str, Callable[..., Any]]:
    """The functions of an adapter's `module`: one for each of `names` that is a forward op."""
    entries = [ENTRIES[name] for name in names if name in ENTRIES]
    return {
        op.name: _adapted(op, call, module)
        for op in entries
        if op.gives_arrays and not op.forward and (op.has_fixed_shape or not needs_fixed_shape)
    }


def _adapted(
    op: Entry, call: Callable[[Entry, dict[str, Any]], Any], module: str
) -> Callable[..., Any]:
    """A function with the op's signature but for `out`. `call` gets the given arguments by name."""
    signature = inspect.signature(op.body)
    parameters = [each for each in signature.parameters.values() if each.name != "out"]
    signature = signature.replace(parameters=parameters)
    positional = tuple(each.name for each in parameters if each.kind is not each.KEYWORD_ONLY)
    required = frozenset(each.name for each in parameters if each.default is each.empty)
    known = frozenset(signature.parameters)

    def function(*args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(positional, args))  # noqa: B905 (`strict` is slow to pass)
        if kwargs or not len(required) <= len(args) <= len(positional):
            arguments.update(kwargs)
            is_distinct = len(arguments) == len(args) + len(kwargs)
            if not (is_distinct and required.issubset(arguments) and known.issuperset(arguments)):
                _refuse_arguments(op, signature, args, kwargs)
        return call(op, arguments)

    # Give each function its own code object: torch.compile limits how often it compiles one.
    function.__code__ = function.__code__.replace(co_name=op.name)
    function.__name__ = function.__qualname__ = op.name
    function.__module__, function.__doc__ = module, _describe(op, module)
    function.__signature__ = signature  # type: ignore[attr-defined]
    return function


def _refuse_arguments(op: Entry, signature: inspect.Signature, args: Any, kwargs: Any) -> None:
    try:
        signature.bind(*args, **kwargs)  # too slow for every call
    except TypeError as error:
        raise TypeError(f"{op.name}: {error}") from None


def _describe(op: Entry, module: str) -> str:
    """The op's docstring, with a note on the adapter in the place of its examples."""
    text = (inspect.getdoc(op.body) or "").partition("\n\nExamples\n")[0]
    summary, gap, rest = text.partition("\n\n")
    differentiable = ", ".join(f"`{name}`" for name in op.differentiable) or "nothing"
    note = f"In `{module}` it is differentiable in {differentiable}"
    return f"{summary}\n\n{note}{', and has no `out`' * ('out' in op.arrays)}.{gap}{rest}"


def as_constant(op: str, name: str, value: Any, check: Callable[[str, str, Any], None]) -> Any:
    """An option with its lists and arrays made tuples, which mean the same to the op.

    ``check(op, name, array)`` raises for an array whose elements cannot be read.
    """
    if type(value) in CONSTANT_TYPES:
        return value
    if isinstance(value, (list, tuple)):
        return tuple([as_constant(op, name, entry, check) for entry in value])
    if isinstance(value, type) or not hasattr(value, "tolist"):
        return value
    check(op, name, value)
    return as_constant(op, name, value.tolist(), check)


def backward_for(op: Entry, arguments: dict[str, Any], wanted: Iterable[str], cut: str) -> Entry:
    """The backward that gives the gradients of the `wanted` arguments. Raise if there is none.

    `cut` is how the framework stops a gradient, with {} for the argument.
    """
    if op.forward:
        raise ValueError(f"{op.forward.name}: there is no second derivative")
    for name in wanted:
        if name not in op.differentiable:
            raise ValueError(
                f"{op.name}: {name} gets no gradient, but is being differentiated; "
                f"{cut.format(name)} cuts the gradient there, so pass that only if nothing should "
                "be trained through it"
            )
    op.check_backward(op.name, arguments)
    assert op.backward
    return op.backward


def backward_arguments(
    backward: Entry, arguments: dict[str, Any], wrt: tuple[str, ...]
) -> dict[str, Any]:
    """Those of a forward's arguments that its backward takes, and `wrt` if it takes that."""
    given = {**arguments, "wrt": wrt}
    return {name: value for name, value in given.items() if name in backward.parameters}


def with_determinism(op: Entry, arguments: dict[str, Any], is_wanted: bool) -> dict[str, Any]:
    """An op with no `deterministic` parameter gives the same bits on every run."""
    return (
        arguments | {"deterministic": is_wanted} if "deterministic" in op.parameters else arguments
    )


def in_input_layout(
    grads: Array, arguments: dict[str, Any], moveaxis: Callable[..., Array]
) -> Array:
    """A result's gradient in the layout of the input, since a backward takes no `out_layout`."""
    if (out_layout := arguments.get("out_layout")) is None:
        return grads
    is_last, was_last = out_layout.endswith("C"), (arguments.get("layout") or "").endswith("C")
    if is_last == was_last:
        return grads
    return moveaxis(grads, -1, 1) if is_last else moveaxis(grads, 1, -1)
