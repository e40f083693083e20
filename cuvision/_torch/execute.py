"""A call's results: computed from real tensors, or described for fake ones.

Both give the op's own results first, and then a new value for each array that it updates.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from cuvision._core.autocast import autocast, autocast_dtype
from cuvision._core.dispatch.adapters import with_determinism
from cuvision._core.dispatch.results import arrays_of
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import Array, bfloat16, dtype_name, is_bfloat16
from cuvision._core.interop.export import untraced
from cuvision._core.interop.view import view_array
from cuvision._torch.calls import Call

_SYMBOLIC_OPTIONS = "size", "output_size"  # these often come from the shapes of tensors
_NUMPY_DTYPES = {torch.float32, torch.float64, torch.float16, torch.uint8, torch.int64, torch.bool}


@untraced
def execute(call: Call, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    op, arrays, copies = call.op, [], []
    function = op.body
    for at, tensor in enumerate(tensors):
        if at in call.updated:  # a custom op that has a gradient may not write to its arguments
            tensor = tensor.detach().clone()
            copies.append(tensor)
        elif tensor.dtype in _NUMPY_DTYPES and tensor.is_cpu and _is_in_memory(tensor):
            # `tensor.numpy()` would forbid resizing the tensor from then on.
            arrays.append(np.from_dlpack(_Capsule(tensor)))
            continue
        if tensor.is_cuda:  # the public function orders streams, and allocates through torch
            function = op.public
            arrays.append(tensor.detach())
        else:
            arrays.append(view_array(op.name, call.owners[at], tensor.detach()))
    arguments = call.filled(arrays)
    if op.forward:
        arguments = with_determinism(op, arguments, torch.are_deterministic_algorithms_enabled())
    if call.half is None and autocast_dtype() is None:
        result = function(**arguments)
    else:
        with _autocast_of(call):
            result = function(**arguments)
    return *map(_as_tensor, arrays_of(result)), *copies


def describe(call: Call, tensors: list[Tensor]) -> list[Tensor]:
    specs = [ArraySpec(tuple(each.shape), _numpy_dtype(call.op.name, each)) for each in tensors]
    arguments = {
        name: value if name in _SYMBOLIC_OPTIONS else _specialised(value)
        for name, value in call.filled(specs).items()
    }
    with _autocast_of(call):
        result = call.op.results(**arguments)
    fields = arrays_of(result)
    like = next((tensor for tensor in tensors if not tensor.is_cpu), tensors[0])
    on_host = 0 if like.is_meta else getattr(result, "trailing_host_fields", 0)
    devices = [like.device] * (len(fields) - on_host) + [torch.device("cpu")] * on_host
    # Every length that depends on the data is that of the same list of kept boxes.
    kept = None if call.op.has_fixed_shape else torch.library.get_ctx().new_dynamic_size()
    results = [
        like.new_empty(
            [kept if length is None else length for length in spec.shape],
            dtype=getattr(torch, spec.dtype.name),
            device=device,
        )
        for spec, device in zip(fields, devices, strict=True)
    ]
    return results + [torch.empty_like(tensors[at]) for at in call.updated]


def _specialised(value: Any) -> Any:
    """With plain integers. torch compiles again if one of them changes."""
    if type(value) in (list, tuple):
        return type(value)(map(_specialised, value))
    return int(value) if isinstance(value, torch.SymInt) else value


def _autocast_of(call: Call) -> autocast:
    return autocast(call.half or "float16", enabled=call.half is not None)


def _numpy_dtype(op: str, tensor: Tensor) -> Any:
    return bfloat16(op) if tensor.dtype is torch.bfloat16 else np.dtype(dtype_name(tensor.dtype))


def _is_in_memory(tensor: Tensor) -> bool:
    """Whether the tensor's elements lie in memory as its strides say."""
    return tensor.layout is torch.strided and not tensor.is_neg() and tensor.data_ptr() != 0


class _Capsule:
    """A read-only export of a dense tensor. A tensor's own `__dlpack__` takes thrice as long."""

    __slots__ = ("_tensor",)

    def __init__(self, tensor: Tensor) -> None:
        self._tensor = tensor

    def __dlpack__(self, **_: Any) -> Any:
        return to_dlpack(self._tensor)


def _as_tensor(array: Array) -> Tensor:
    if type(array) is not np.ndarray:
        return array
    if is_bfloat16(array.dtype):
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)
