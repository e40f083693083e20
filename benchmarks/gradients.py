"""What the rows of the backwards share."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from benchmarks.case import to_numpy


def torch_gradients(forward: Callable[..., torch.Tensor]) -> Callable[..., Any]:
    """A call on the forward's arrays and then the result's gradient, that gives each array's.

    The forward is run once, ahead of the timing, and saves what it likes.
    """

    @functools.lru_cache(maxsize=64)
    def graph(*arrays: torch.Tensor) -> tuple[torch.Tensor, list[torch.Tensor]]:
        leaves = [array.detach().requires_grad_() for array in arrays]
        return forward(*leaves), leaves

    return lambda *arrays: torch.autograd.grad(*graph(*arrays[:-1]), arrays[-1], retain_graph=True)


def _joined(gradients: Any) -> Any:
    """Each on a scale of at most 1, for which the tolerance is made."""
    gradients = (
        vars(gradients).values() if hasattr(gradients, "__dataclass_fields__") else gradients
    )
    arrays = [to_numpy(gradient).ravel() for gradient in gradients if gradient is not None]
    return np.concatenate([array / max(np.abs(array).max(), 1) for array in arrays])


GRADIENT_DIGESTS = dict.fromkeys(("cuvision", "torch"), _joined)
