"""Making a fork wait for work that a child could not survive.

A child has only the thread that forked. It would wait for ever on a lock that another thread held
in an import, in numba's compiler or in BLAS.
"""

import atexit
import importlib
import logging  # noqa: F401 (see the end of this file)
import os
import sys
import threading
from typing import Any

_fork_lock = threading.RLock()
_guards: dict[int, Any] = {}  # by thread; the system reuses their numbers
_held: list[Any] = []


def fork_guard() -> Any:
    """A lock that holds forks back. Each thread has its own, so they do not wait for each other."""
    thread = threading.get_ident()
    if thread not in _guards:
        with _fork_lock:
            _guards[thread] = threading.RLock()
    return _guards[thread]


def compiler_lock() -> Any:
    """numba's, or None if that has not been imported."""
    return getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)


def _hold(lock: Any) -> None:
    lock.acquire()
    _held.append(lock)


def _hold_all() -> None:
    _hold(_fork_lock)
    for guard in _guards.values():
        _hold(guard)
    if "numba" in sys.modules:
        importlib.import_module("numba")  # which waits, if the program itself is importing it
        _hold(compiler_lock())


def _release_all() -> None:
    held, _held[:] = _held[::-1], []
    for lock in held:
        lock.release()


@atexit.register
def _wait_at_exit() -> None:
    """Ctrl-C leaves a compilation running, and LLVM may crash if the process ends under it."""
    _hold_all()
    _release_all()


# The newest hook runs first. This one must run before logging's, which takes a lock that importing
# numba needs.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_hold_all, after_in_parent=_release_all, after_in_child=_release_all)
