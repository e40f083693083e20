"""Running an op on XLA's buffers, on the thread and the stream that XLA provides."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax

from cuvision._core.allocation import address_of
from cuvision._core.autocast import autocast
from cuvision._core.dispatch.entries import Batching, Entry
from cuvision._core.dispatch.result_allocator import using_result_allocator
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
    rank: int  # of the first result, before `vmap` adds axes
    batching: Batching

    def __call__(self, context: Any, results: list[Any], arrays: dict[str, Any]) -> None:
        op = self.op.name
        with _on_stream(op, context, results[0]), NO_AUTOCAST:
            arrays, results = jax.tree.map(
                lambda buffer: view_array(op, "the data", buffer), (arrays, results)
            )
            mapped = Call(results[0].ndim - self.rank, arrays, dict(self.options), results)
            unbatched = (self.op.forward or self.op).unbatched
            for call in unmapped(mapped, self.batching, unbatched):
                _run(self.op.public, call)


@contextlib.contextmanager
def _on_stream(op: str, context: Any, buffer: Any) -> Iterator[None]:
    device_type, device_id = buffer.__dlpack_device__()
    if device_type in HOST_DEVICES:
        yield
        return
    import_cupy(op, "the data")
    with load("cuvision._gpu.streams").on_stream(device_id, context.stream):
        yield


def _run(function: Callable[..., Any], call: Call) -> None:
    """Fill XLA's result buffers: in place if the op allocates their size and type, else by copy."""
    unused = list(call.results)

    def allocate(shape: tuple[int, ...], dtype: DType) -> Array | None:
        for index, result in enumerate(unused):
            if (result.size, result.dtype) == (math.prod(shape), dtype):
                return unused.pop(index).reshape(shape)
        return None

    with using_result_allocator(allocate):
        values = jax.tree.leaves(function(**call.arrays, **call.options))
    addresses = [address_of(result) for result in call.results]
    to_copy = [
        # A value that sits in another result's buffer must be copied before that is overwritten.
        (result, value.copy() if address_of(value) in addresses else value)
        for result, value in zip(call.results, values, strict=True)
        if address_of(value) != address_of(result)
    ]
    for result, value in to_copy:
        result[...] = value
