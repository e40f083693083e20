"""Recording a call, for autograd and for whatever traces or transforms it."""

import dataclasses
import inspect
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C._functorch import TransformType
from torch._functorch.pyfunctorch import retrieve_current_functorch_interpreter
from torch.autograd import forward_ad

from cuvision._core.dispatch.adapters import backward_arguments, backward_for, in_input_layout
from cuvision._core.dispatch.entries import ENTRIES, Entry
from cuvision._torch.calls import Call, encoded, take_apart
from cuvision._torch.execute import execute

_PLAIN_TENSORS = (Tensor, torch.nn.Parameter)
NOT_CAPTURABLE = (torch.Tag.cudagraph_unsafe,)
# By op: the record that it returns, if any.
RECORDS: dict[str, Any] = {
    name: kind
    for name, op in ENTRIES.items()
    if dataclasses.is_dataclass(kind := inspect.get_annotations(op.body)["return"])
}


def call(op: Entry, arguments: dict[str, Any]) -> Any:
    """Run an op of `cuvision.torch`."""
    parts, tensors = take_apart(op, arguments)
    results = _run(parts, tensors)
    if count := len(parts.updated):
        with torch.no_grad():
            for at, value in zip(parts.updated, results[-count:], strict=True):
                tensors[at].copy_(value)
        results = results[:-count]
    if op.name in RECORDS:
        return RECORDS[op.name](*results)
    return results[0] if len(results) == 1 else tuple(results)


def _run(call: Call, tensors: list[Tensor]) -> Sequence[Tensor]:
    if torch._C._are_functorch_transforms_active():
        if not torch.compiler.is_compiling():
            return _Transformed.apply(call, *tensors)
        if retrieve_current_functorch_interpreter().key() == TransformType.Grad:
            torch._dynamo.graph_break(msg="torch.func.grad cannot be compiled through a custom op")
    if not _is_traced(tensors):
        return _Eager.apply(call, *tensors)
    if forward_ad._current_level >= 0:  # a custom op would drop the tangents without a word
        raise NotImplementedError(f"{call.op.name}: there is no forward-mode derivative (jvp)")
    return call_custom_op(call, tensors)


def _is_traced(tensors: Sequence[Tensor]) -> bool:
    """Whether something is watching torch's dispatcher, or the tensors may have no memory."""
    if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
        return True
    for tensor in tensors:  # noqa: SIM110 (a generator is slower)
        if type(tensor) not in _PLAIN_TENSORS or tensor.is_meta:
            return True
    return False


def call_custom_op(call: Call, tensors: Sequence[Tensor]) -> list[Tensor]:
    return getattr(torch.ops.cuvision, call.op.name).default(list(tensors), *encoded(call))


def save_for_backward(
    ctx: Any, call: Call, tensors: Sequence[Tensor], results: Sequence[Tensor]
) -> None:
    op = call.op
    if call.updated or op.name in RECORDS:
        constants = len(call.updated) + getattr(RECORDS.get(op.name), "trailing_host_fields", 0)
        ctx.mark_non_differentiable(*results[len(results) - constants :])
    # An array that the backward does not read is not kept alive, and may be written to.
    saved: list[Tensor | None] = list(tensors)
    unread = {}
    if op.shape_only or call.updated or not op.backward:
        for at, tensor in enumerate(tensors):
            if call.owners[at] in op.shape_only or at in call.updated or not op.backward:
                saved[at], unread[at] = None, (tensor.shape, tensor.dtype, tensor.device)
    ctx.call = call, unread
    ctx.save_for_backward(*saved)


def gradients_of(ctx: Any, needs: Sequence[bool], grads: Sequence[Tensor]) -> list[Tensor | None]:
    """A gradient for each of the call's tensors that `needs` one."""
    (call, unread), tensors = ctx.call, list(ctx.saved_tensors)
    for at, (shape, dtype, device) in unread.items():
        tensors[at] = torch.empty((), dtype=dtype, device=device).expand(shape)
    wanted = [name for name, is_needed in zip(call.owners, needs, strict=True) if is_needed]
    try:
        backward = backward_for(call.op, call.arguments, wanted, "{}.detach()")
    except ValueError as error:
        if not _is_traced(grads):
            raise
        # torch.compile traces the backward of every result, even one that is never differentiated.
        zero = _refuse_gradient(list(grads), str(error))
        pairs = zip(tensors, needs, strict=True)
        return [zero.to(each).expand(each.shape) if need else None for each, need in pairs]

    wrt = tuple(name for name in call.op.differentiable if name in wanted)
    arguments = {"grad_output": ..., **backward_arguments(backward, call.arguments, wrt)}
    results = _run(
        Call(backward, arguments, ["grad_output", *call.owners], call.half, []),
        [in_input_layout(_dense(grads[0]), call.arguments, torch.movedim), *tensors],
    )
    positions = [at for name in wrt for at, owner in enumerate(call.owners) if owner == name]
    by_position = dict(zip(positions, results, strict=True))
    return [by_position[at] if is_needed else None for at, is_needed in enumerate(needs)]


def _dense(grad: Tensor) -> Tensor:
    """Autograd may pass a sparse gradient, or zeros that have no memory."""
    if grad._is_zerotensor():
        return torch.zeros(grad.shape, dtype=grad.dtype, device=grad.device)
    return grad if grad.layout is torch.strided else grad.to_dense()


class _Eager(torch.autograd.Function):
    """Skips the dispatcher: recording a custom op's gradient takes over 100 µs."""

    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        results = execute(call, tensors)
        if any(ctx.needs_input_grad):
            save_for_backward(ctx, call, tensors, results)
        return results

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        return None, *gradients_of(ctx, ctx.needs_input_grad[1:], grads)


class _Transformed(_Eager):
    """For `torch.func`, which cannot differentiate a custom op, and needs a `setup_context`."""

    generate_vmap_rule = True

    @staticmethod
    def forward(call: Call, *tensors: Tensor) -> tuple[Tensor, ...]:  # type: ignore[override]
        return tuple(call_custom_op(call, tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        save_for_backward(ctx, inputs[0], inputs[1:], output)


@torch.library.custom_op("cuvision::refuse_gradient", mutates_args=(), tags=NOT_CAPTURABLE)
def _refuse_gradient(grads: list[Tensor], message: str) -> Tensor:
    """0, which is the right gradient if all of `grads` are 0. Otherwise this raises."""
    if any(grad.any() for grad in grads):
        raise ValueError(message)
    return grads[0].new_zeros(())


_refuse_gradient.register_fake(lambda grads, message: grads[0].new_zeros(()))
