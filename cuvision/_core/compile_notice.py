"""Telling a person who is waiting that kernels are being compiled."""

import contextlib
import sys
import threading
from collections.abc import Callable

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


def announce_if_slow(compile: Callable[[], object]) -> None:
    """For a compiler that does not say whether its cache has a kernel: a long wait means no."""
    if _unsaid and _is_watched():
        timer = threading.Timer(_SLOW_SECONDS, announce_compiling)
        timer.start()
        try:
            compile()
        finally:
            timer.cancel()


def silence() -> None:
    _unsaid.clear()


def _is_watched() -> bool:
    if type(sys.stderr).__module__.startswith("ipykernel"):
        return True
    try:
        return sys.stderr.isatty()
    except (AttributeError, ValueError):  # it is None, a bare writer, or closed
        return False
