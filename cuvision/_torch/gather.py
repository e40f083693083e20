"""`Detections.gather`, for tensors that torch is tracing or differentiating."""

import torch
from torch import Tensor
from torch.autograd import forward_ad

from cuvision._core.dtypes import Array
from cuvision._core.gather import check_range, prepare_picks


def gather_if_recorded(array: Array, indices: Array) -> Tensor | None:
    if not (isinstance(array, Tensor) and isinstance(indices, Tensor)):
        return None
    is_eager = not torch.compiler.is_compiling() and not torch._C._are_functorch_transforms_active()
    is_recorded = array.requires_grad and torch.is_grad_enabled()
    if is_eager and not is_recorded and forward_ad._current_level < 0:
        return None
    rows, axis, picks, exists = prepare_picks(array, indices)
    if is_eager and indices.is_cpu and indices.numel():
        check_range(int(indices.max()), array.shape[axis], axis > 0)
    picks = picks.long().expand(*indices.shape, *array.shape[axis + 1 :])
    return rows.gather(axis, picks).masked_fill(~exists, 0)
