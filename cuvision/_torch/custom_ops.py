"""Each op and each backward as a custom op in ``torch.ops.cuvision``."""

import functools
from typing import Any

import torch
from torch import Tensor

from cuvision._core.dispatch.entries import ENTRIES, Entry
from cuvision._torch.autograd import (
    NOT_CAPTURABLE,
    RECORDS,
    call_custom_op,
    gradients_of,
    save_for_backward,
)
from cuvision._torch.calls import SCHEMA, decoded
from cuvision._torch.execute import describe, execute


def register_custom_ops() -> None:
    """Also make the records that they give pytrees, for `torch.export` and `torch.vmap`."""
    for op in ENTRIES.values():
        if op.gives_arrays:
            _register(op)
            if op.name in RECORDS and not op.forward:
                name = f"cuvision.{RECORDS[op.name].__name__}"
                torch.export.register_dataclass(RECORDS[op.name], serialized_type_name=name)


def _compute(op: Entry, tensors: list[Tensor], *rest: Any) -> list[Tensor]:
    # A custom op's results may not share memory, as views of one GPU workspace would.
    results = execute(decoded(op, *rest), tensors)
    return [x if x.untyped_storage().nbytes() == x.nbytes else x.clone() for x in results]


def _map(op: Entry, info: Any, axes: Any, tensors: list[Tensor], *rest: Any) -> Any:
    """The rule for `torch.vmap`: a call for each entry."""
    if not op.has_fixed_shape:
        raise ValueError(f"{op.name}: vmap needs results of one shape; use multiclass_nms")
    call, pairs = decoded(op, *rest), list(zip(tensors, axes[0], strict=True))
    if not info.batch_size:
        entry = [each if axis is None else each.sum(axis, dtype=each.dtype) for each, axis in pairs]
        results = [each.new_empty(0, *each.shape) for each in describe(call, entry)]
        return results, [0] * len(results)
    entries = [
        call_custom_op(
            call, [each if axis is None else each.select(axis, index) for each, axis in pairs]
        )
        for index in range(info.batch_size)
    ]
    results = [torch.stack(parts) for parts in zip(*entries, strict=True)]
    return results, [0] * len(results)


def _register(op: Entry) -> None:
    def save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
        save_for_backward(ctx, decoded(op, *inputs[1:]), inputs[0], output)

    def differentiate(ctx: Any, grads: list[Tensor]) -> tuple[Any, ...]:
        needs, *others = ctx.needs_input_grad
        # torch takes an empty list of numbers for a list of tensors, and wants it back.
        return gradients_of(ctx, needs, grads), *[[] if each == [] else None for each in others]

    is_capturable = op.has_fixed_shape and not (op.forward or op).may_call_blas
    custom = torch.library.custom_op(
        f"cuvision::{op.name}",
        functools.partial(_compute, op),
        mutates_args=(),
        schema=SCHEMA,
        tags=() if is_capturable else NOT_CAPTURABLE,
    )
    custom.register_fake(lambda tensors, *rest: describe(decoded(op, *rest), tensors))
    custom.register_autograd(differentiate, setup_context=save)
    custom.register_vmap(functools.partial(_map, op))
