"""Calls on other libraries' GPU arrays, ordered against all that their owners do.

A call whose result is torch's runs on torch's current stream, with torch's allocator. Any other
runs on CuPy's. An owner whose stream is known waits for the call on the device. For the rest, the
host waits: they might read `out`, or free or overwrite an input, as soon as the call returns.
"""

import collections
import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from cuvision._core.dtypes import Array
from cuvision._core.frameworks import is_immutable
from cuvision._core.interchange import share_array
from cuvision._core.operation import Operation, first_array, hand_back, is_foreign_array
from cuvision._core.outputs import write_error
from cuvision._core.results import with_arrays
from cuvision._gpu import torch_tensors
from cuvision._gpu.streams import on_stream, order
from cuvision._gpu.torch_tensors import is_cuda_tensor

# By device: results that JAX or TensorFlow has dropped, but may still have kernels queued on.
_dropped: dict[int, collections.deque[Array]] = collections.defaultdict(collections.deque)


def call_with_foreign_arrays(
    op: Operation, args: tuple[Any, ...], kwargs: dict[str, Any], call: Callable[..., Any]
) -> Any:
    """`call` takes the same with CuPy's views for the arrays, and why any is read-only."""
    first, out = first_array(op, args, kwargs), kwargs.get("out")
    result_like = first if out is None else out
    if is_cuda_tensor(result_like):
        device = result_like.get_device()
        allocator = functools.partial(torch_tensors.allocate, device)
        with (
            on_stream(device, torch_tensors.current_stream(device)) as cupys,
            cupy.cuda.using_allocator(allocator),
        ):
            result = _Views(op, cupys.ptr).run(call, args, kwargs)
        return with_arrays(result, torch_tensors.as_tensor)
    result = _Views(op, None).run(call, args, kwargs)
    if not is_immutable(result_like):
        return result
    return with_arrays(result, lambda array: hand_back(op, args, kwargs, _held_when_dropped(array)))


class _Views:
    """CuPy's views of one call's arrays, and the streams of their owners."""

    def __init__(self, op: Operation, cupys_stream: int | None) -> None:
        """`cupys_stream` is None if the call itself runs on it."""
        self._op, self._cupys_stream = op, cupys_stream
        self._write_errors: dict[int, str] = {}
        self._streams: dict[int, set[int | None]] = {}  # by device; None for an unknown one

    def run(self, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        op = self._op
        args = *map(self._views_in, op.parameters, args), *args[len(op.parameters) :]
        kwargs = {name: self._views_in(name, value) for name, value in kwargs.items()}
        self._for_each_device(_wait_for_owners)
        try:
            return call(op, args, kwargs, self._write_errors)
        finally:  # an interrupted call may have launched kernels too
            self._for_each_device(_make_owners_wait)

    def _for_each_device(self, act: Callable[[Any, set[int | None]], None]) -> None:
        """There is one, unless the call is about to be refused."""
        for device, owners in self._streams.items():
            with cupy.cuda.Device(device):
                ours = cupy.cuda.get_current_stream()
                # A capture runs nothing, and may not wait outside itself.
                if owners != {ours.ptr} and not ours.is_capturing():
                    act(ours, owners)

    def _views_in(self, name: str, value: Any) -> Any:
        if name not in self._op.arrays:
            return value
        if isinstance(value, list | tuple):
            return [self._view(f"{name}[{place}]", entry) for place, entry in enumerate(value)]
        return self._view(name, value)

    def _view(self, name: str, value: Any) -> Any:
        stream: int | None
        if isinstance(value, cupy.ndarray):
            if self._cupys_stream is None:
                return value
            view, stream, is_writable = value, self._cupys_stream, True
        elif is_cuda_tensor(value):
            view = torch_tensors.view_tensor(self._op.name, name, value)
            stream, is_writable = torch_tensors.current_stream(view.data.device_id), True
        elif is_foreign_array(value):
            view, is_writable, stream = share_array(self._op.name, name, value)
        else:
            return value
        if type(view) is not np.ndarray:
            if error := write_error(value, is_writable):
                self._write_errors[id(view)] = error
            if view.size:
                self._streams.setdefault(view.data.device_id, set()).add(stream)
        return view


def _wait_for_owners(ours: Any, owners: set[int | None]) -> None:
    """An owner whose stream is unknown has done this for us, in its DLPack export."""
    for stream in owners:
        if stream is not None:
            order(stream, ours.ptr)


def _make_owners_wait(ours: Any, owners: set[int | None]) -> None:
    if None not in owners:
        for stream in owners:
            assert stream is not None
            order(ours.ptr, stream)
    elif dropped := _dropped[cupy.cuda.runtime.getDevice()]:
        _release_after_sync(dropped)
    else:
        ours.synchronize()


def _release_after_sync(dropped: collections.deque[Array]) -> None:
    held = []
    with contextlib.suppress(IndexError):  # other threads add and take too
        while True:
            held.append(dropped.popleft())
    cupy.cuda.runtime.deviceSynchronize()


class _Owner:
    """Stands for a result's memory, so that its end can be noticed."""


def _held_when_dropped(array: Array) -> Array:
    """A view of `array` whose memory does not go straight back to CuPy's pool.

    JAX and TensorFlow drop a buffer as soon as its last reader is queued, on a stream of their own.
    """
    owner, device = _Owner(), array.data.device_id
    weakref.finalize(owner, _dropped[device].append, array).atexit = False
    memory = cupy.cuda.UnownedMemory(array.data.ptr, array.nbytes, owner, device)
    return cupy.ndarray(array.shape, array.dtype, cupy.cuda.MemoryPointer(memory, 0), array.strides)
