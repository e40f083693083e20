"""Running an op on XLA's buffers, on the thread and the stream that XLA calls it with."""

import contextlib
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import jax

from cuvision._core.allocation import address_of
from cuvision._core.casting import autocast
from cuvision._core.dtypes import Array, DType
from cuvision._core.interchange import HOST_DEVICES, import_cupy, view_array
from cuvision._core.lending import lending
from cuvision._core.loading import load
from cuvision._jax.mapping import Call, Fold, unmapped

# XLA may call back on a thread that is inside a block, after the result's type has been settled.
NO_AUTOCAST = autocast(enabled=False)


@dataclass(frozen=True)
class Callback:
    """For `buffer_callback`. Equal ones share a program, so calls outside `jit` compile once."""

    function: Callable[..., Any]
    options: tuple[tuple[str, Any], ...]
    rank: int  # of the first result, before `vmap` adds axes
    fold: Fold | None

    def __call__(self, context: Any, results: list[Any], arrays: dict[str, Any]) -> None:
        op = self.function.__name__
        with _on_stream(op, context, results[0]), NO_AUTOCAST:
            arrays, results = jax.tree.map(
                lambda buffer: view_array(op, "the data", buffer), (arrays, results)
            )
            whole = Call(results[0].ndim - self.rank, arrays, dict(self.options), results)
            for call in unmapped(whole, self.fold):
                _run(self.function, call)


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
    """Fill the call's results: in place where kernels write their type, or else with a copy."""
    spare = list(call.results)

    def lend(shape: tuple[int, ...], dtype: DType) -> Array | None:
        for place, result in enumerate(spare):
            if (result.size, result.dtype) == (math.prod(shape), dtype):
                return spare.pop(place).reshape(shape)
        return None

    with lending(lend):
        values = jax.tree.leaves(function(**call.arrays, **call.options))
    addresses = [address_of(result) for result in call.results]
    strays = [
        # One that was lent another's memory must leave it before that is written.
        (result, value.copy() if address_of(value) in addresses else value)
        for result, value in zip(call.results, values, strict=True)
        if address_of(value) != address_of(result)
    ]
    for result, value in strays:
        result[...] = value
