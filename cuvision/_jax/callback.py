"""Running an op on XLA's buffers, on the thread and the stream that XLA provides."""

import functools
import math
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from cuvision._core.allocation import address_of
from cuvision._core.autocast import autocast, autocast_dtype
from cuvision._core.devices import module_of
from cuvision._core.dispatch.entries import Batching, Entry
from cuvision._core.dispatch.result_allocator import call_with_result_allocator
from cuvision._core.dispatch.results import arrays_of
from cuvision._core.dtypes import Array, DType
from cuvision._core.interop.view import HOST_DEVICES, import_cupy, view_array
from cuvision._core.loading import load
from cuvision._jax.vmap import Call, unmapped

# XLA may call back on a thread that is inside `autocast`, after tracing has fixed the result type.
NO_AUTOCAST = autocast(enabled=False)


@dataclass(frozen=True)
class Callback:
    """Runs an op for `buffer_callback`.

    Equal callbacks share a compiled program, so calls outside `jit` compile only once.
    """

    op: Entry
    options: tuple[tuple[str, Any], ...]
    structure: Any  # puts the flat buffers back into a dict of the array arguments
    rank: int  # of the first result, before `vmap` adds axes
    batching: Batching

    def __call__(self, context: Any, results: list[Any], buffers: list[Any]) -> None:
        device_type, device_id = results[0].__dlpack_device__()
        if device_type in HOST_DEVICES:
            self._fill(self.op.body, list(map(np.asarray, results)), map(np.asarray, buffers))
            return
        import_cupy(self.op.name, "the data")
        view = functools.partial(view_array, self.op.name, "the data")
        with load("cuvision._gpu.streams").on_stream(device_id, context.stream):
            self._fill(self.op.public, list(map(view, results)), map(view, buffers))

    def _fill(self, function: Any, results: list[Array], buffers: Iterable[Array]) -> None:
        arrays = self.structure.unflatten(buffers)
        mapped = Call(results[0].ndim - self.rank, arrays, dict(self.options), results)
        if not mapped.depth and autocast_dtype() is None:  # the usual case, kept short
            _run(function, mapped)
            return
        with NO_AUTOCAST:
            for call in unmapped(mapped, self.batching, (self.op.forward or self.op).unbatched):
                _run(function, call)


def _run(function: Callable[..., Any], call: Call) -> None:
    """Fill XLA's result buffers: in place if the op allocates their size and type, else by copy."""
    unused = list(call.results)

    def allocate(shape: tuple[int, ...], dtype: DType) -> Array | None:
        for index, result in enumerate(unused):
            if (result.size, result.dtype) == (math.prod(shape), dtype):
                del unused[index]
                return result if result.shape == shape else result.reshape(shape)
        return None

    values = arrays_of(call_with_result_allocator(allocate, function, call.arrays | call.options))
    if all(map(operator.is_, values, call.results)):
        return
    addresses = [address_of(result) for result in call.results]
    to_copy = [
        # A value that sits in another result's buffer must be copied before that is overwritten.
        (result, value.copy() if address_of(value) in addresses else value)
        for result, value in zip(call.results, values, strict=True)
        if address_of(value) != address_of(result)
    ]
    for result, value in to_copy:  # `letterbox`'s tables are on the host
        result[...] = module_of(result).asarray(value).reshape(result.shape)
