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
    """Make a stream current inside the block. Yields the stream that was current before."""
    with cupy.cuda.Device(device):
        # Leaving a `with stream:` block would also undo the caller's own `stream.use()`.
        previous = cupy.cuda.get_current_stream()
        try:
            stream_at(handle).use()
            yield previous
        finally:
            previous.use()


def order(first: int, then: int) -> None:
    """Make stream `then` wait for the work now queued on stream `first`. The host does not wait."""
    if first != then:
        reached = cupy.cuda.Event(disable_timing=True)
        cupy.cuda.runtime.eventRecord(reached.ptr, first)
        cupy.cuda.runtime.streamWaitEvent(then, reached.ptr)
