"""Calls on other libraries' GPU arrays, ordered with the streams of those libraries (the owners).

A call whose result is a torch tensor runs on torch's current stream, with torch's allocator. Any
other call runs on CuPy's stream. An owner might read `out`, or free or overwrite an input, as soon
as the call returns. So the owner's stream is made to wait for the call's kernels. If that stream is
unknown, the host waits for them instead.
"""

import collections
import contextlib
import functools
import weakref
from collections.abc import Callable
from typing import Any

import cupy
import numpy as np

from cuvision._core.dispatch.entries import ArrayRecord, Entry
from cuvision._core.dispatch.operation import export_result, first_array, is_foreign_array
from cuvision._core.dispatch.results import with_arrays
from cuvision._core.dtypes import Array
from cuvision._core.interop.export import is_immutable
from cuvision._core.interop.view import share_array
from cuvision._core.outputs import write_error
from cuvision._gpu import torch_tensors
from cuvision._gpu.streams import on_stream, order
from cuvision._gpu.torch_tensors import is_cuda_tensor

# By device: results that JAX or TensorFlow has dropped, but that queued kernels may still read.
_dropped: dict[int, collections.deque[Array]] = collections.defaultdict(collections.deque)


def call_with_foreign_arrays(
    op: Entry, args: tuple[Any, ...], kwargs: dict[str, Any], call: Callable[..., Any]
) -> Any:
    """Run ``call(op, args, kwargs, write_errors)`` on CuPy views of the arrays."""
    first, out = first_array(op, args, kwargs), kwargs.get("out")
    result_like = first if out is None else out
    if is_cuda_tensor(result_like):
        device = result_like.get_device()
        allocator = functools.partial(torch_tensors.allocate, device)
        with (
            on_stream(device, torch_tensors.current_stream(device)) as previous,
            cupy.cuda.using_allocator(allocator),
        ):
            result = _ForeignViews(op, previous.ptr).run(call, args, kwargs)
        return with_arrays(result, torch_tensors.as_tensor)
    result = _ForeignViews(op, None).run(call, args, kwargs)
    if not is_immutable(result_like):
        return result
    return with_arrays(
        result, lambda array: export_result(op, args, kwargs, _held_when_dropped(array))
    )


class _ForeignViews:
    """CuPy's views of one call's arrays, and the streams of their owners."""

    def __init__(self, op: Entry, cupy_stream: int | None) -> None:
        """`cupy_stream` is CuPy's own current stream, or None if the call runs on that stream."""
        self._op, self._cupy_stream = op, cupy_stream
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
        """Call ``act(our stream, owners' streams)`` on each device. A valid call has only one."""
        for device, owners in self._streams.items():
            with cupy.cuda.Device(device):
                ours = cupy.cuda.get_current_stream()
                # A graph capture runs nothing, and may not wait on a stream outside the capture.
                if owners != {ours.ptr} and not ours.is_capturing():
                    act(ours, owners)

    def _views_in(self, name: str, value: Any) -> Any:
        if name not in self._op.arrays:
            return value
        if isinstance(value, list | tuple):
            return [self._view(f"{name}[{index}]", entry) for index, entry in enumerate(value)]
        return self._view(name, value)

    def _view(self, name: str, value: Any) -> Any:
        stream: int | None
        if isinstance(value, ArrayRecord):
            return value.map_arrays(functools.partial(self._view, name))
        if isinstance(value, cupy.ndarray):
            if self._cupy_stream is None:
                return value
            view, stream, is_writable = value, self._cupy_stream, True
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
    """Make our stream wait for each owner's stream.

    An unknown stream (None) is skipped, since the DLPack export has already ordered it.
    """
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
    """Free the dropped results, once the device has finished every kernel that might read them."""
    held = []
    with contextlib.suppress(IndexError):  # other threads add and take too
        while True:
            held.append(dropped.popleft())
    cupy.cuda.runtime.deviceSynchronize()


class _Owner:
    """Owns a result's memory, so that a finaliser runs when the result is dropped."""


def _held_when_dropped(array: Array) -> Array:
    """A view of `array` whose memory does not go straight back to CuPy's pool.

    JAX and TensorFlow drop a buffer as soon as its last reader is queued, on a stream of their own.
    """
    owner, device = _Owner(), array.data.device_id
    weakref.finalize(owner, _dropped[device].append, array).atexit = False
    memory = cupy.cuda.UnownedMemory(array.data.ptr, array.nbytes, owner, device)
    return cupy.ndarray(array.shape, array.dtype, cupy.cuda.MemoryPointer(memory, 0), array.strides)
