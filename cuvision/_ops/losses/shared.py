"""What the losses share: reductions, and the gradient of a reduced loss."""

from typing import Any

from cuvision._core.arrays import take_parameter
from cuvision._core.backward import check_grad_output, number_as_array
from cuvision._core.checks import check_choice
from cuvision._core.devices import sent
from cuvision._core.dispatch.entries import Batching
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import Array, DType

_REDUCTIONS = {name: name for name in ("none", "mean", "sum")}


def loss_batching(arguments: dict[str, Any]) -> Batching:
    return "broadcast" if arguments["reduction"] == "none" else "loop"


def check_reduction(op: str, reduction: Any, losses: ArraySpec) -> tuple[ArraySpec, float]:
    """The result, and the factor that each of `losses` has in it. The mean of no losses is 0."""
    if check_choice(op, "reduction", reduction, _REDUCTIONS) == "none":
        return losses, 1.0
    is_known = type(losses.size) is int  # and not symbolic, as when torch.compile asks for shapes
    scale = 1 / max(losses.size, 1) if reduction == "mean" and is_known else 1.0
    return ArraySpec((), losses.dtype), scale


def take_grad_output(
    op: str, given: Any, result: ArraySpec, name: str, data: Array, dtype: DType
) -> Array:
    """The gradient of the result, in `dtype` and on the device of `data`, which is called `name`.

    It may be a number, or on the host.
    """
    grads = take_parameter(op, "grad_output", number_as_array(op, given), name, data)
    return sent(check_grad_output(op, grads, result.shape, dtype), data)
