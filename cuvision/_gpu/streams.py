"""Entering other libraries' streams, and ordering one stream after another."""

import contextlib
from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

import cupy


def stream_at(handle: int) -> Any:
    return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))


@contextlib.contextmanager
def on_stream(device: int, handle: int) -> Iterator[Any]:
    """Make a stream current for a while. Gives the one that it stands in for."""
    with cupy.cuda.Device(device):
        # Leaving a `with stream:` block would also undo the caller's own `stream.use()`.
        previous = cupy.cuda.get_current_stream()
        try:
            stream_at(handle).use()
            yield previous
        finally:
            previous.use()


def order(first: int, then: int) -> None:
    """Have the stream `then` wait for the work that is on `first` now. The host does not wait."""
    if first != then:
        reached = cupy.cuda.Event(disable_timing=True)
        cupy.cuda.runtime.eventRecord(reached.ptr, first)
        cupy.cuda.runtime.streamWaitEvent(then, reached.ptr)
