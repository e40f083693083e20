"""Telling a person who is waiting that kernels are being compiled."""

import contextlib
import sys
import threading
from collections.abc import Callable

from cuvision._core.loading import start_thread

_NOTICE = (
    "cuvision: compiling kernels, which takes a few seconds for each op. "
    "This happens once: they are then cached on disk.\n"
)
_SLOW_SECONDS = 0.5

_unsaid = [_NOTICE]


def announce_compiling() -> None:
    """Write the notice, once in a process, if stderr is a terminal or a notebook."""
    # Another thread may have taken the notice, and the terminal may be gone.
    with contextlib.suppress(IndexError, OSError):
        if _is_watched():
            print(_unsaid.pop(), end="", file=sys.stderr, flush=True)


def announce_if_slow(compile_early: Callable[[], object]) -> None:
    """If a person is watching, compile a kernel ahead of its launch, and announce a long wait.

    CuPy does not say whether its cache has a kernel, but only a real compilation takes that long.
    """
    if _unsaid and _is_watched():
        done = threading.Event()

        def watch() -> None:
            if not done.wait(_SLOW_SECONDS):
                announce_compiling()

        start_thread(watch)
        try:
            compile_early()
        finally:
            done.set()


def silence() -> None:
    _unsaid.clear()


def _is_watched() -> bool:
    if type(sys.stderr).__module__.startswith("ipykernel"):
        return True
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # it is None, a bare writer, or closed
        return False
