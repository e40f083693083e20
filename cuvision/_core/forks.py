"""Making a fork wait for work that a child could not survive.

A child has only the thread that forked. It would wait for ever on a lock that another thread held
in an import, in numba's compiler or in BLAS.

The hooks that run after a fork are all written in C, so a signal handler cannot cut one short.
"""

import atexit
import concurrent.futures.thread  # noqa: F401 (see the end of this file)
import importlib
import os
import sys
from _thread import RLock, get_ident  # bound now, since gevent may replace them later
from collections.abc import Callable
from typing import Any, TypeVar

Result = TypeVar("Result")

_gate: Any = RLock()  # a thread holds this while it forks
_forking: set[int] = set()  # that thread
_guards: dict[int, Any] = {}  # a lock for each thread, held while it does such work
_other_locks: list[Any] = []


def without_forks(function: Callable[[], Result]) -> Result:
    """Call it, while forks wait. Threads that do this do not wait for each other."""
    thread = get_ident()
    guard = _guards.setdefault(thread, RLock())
    is_nested = guard._is_owned()
    while True:
        with guard:
            if is_nested or _forking <= {thread}:
                return function()
        with _gate:
            pass


def hold_during_forks(lock: Any) -> None:
    """For another library's `RLock`. Call this inside `without_forks`."""
    _other_locks.append(lock)
    _at_fork(after_in_parent=lock.release, after_in_child=lock.release)


@atexit.register
def _wait_for_guards() -> None:
    """Also at exit: Ctrl-C leaves a compilation running, and LLVM may crash if the process ends."""
    for guard in list(_guards.values()):
        with guard:
            pass


def _before_fork() -> None:
    try:
        _take(_gate)
        _forking.add(get_ident())
        _wait_for_guards()
        if sys.modules.get("numba"):
            importlib.import_module("numba")  # which waits, if the program itself is importing it
        for lock in _other_locks:
            _take(lock)
    except BaseException:
        # Python reports the interrupt and forks all the same, so the wait must go on.
        _before_fork()
        raise


def _take(lock: Any) -> None:
    """Once, however often it is called."""
    if not lock._is_owned():
        lock.acquire()


def _at_fork(**hooks: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


# Importing numba can import logging and concurrent.futures.thread, whose own hooks take locks. So
# both are imported ahead of these hooks: the newest `before` hook runs first, and a hook that was
# registered while a fork waits would release a lock that it never took.
_at_fork(before=_before_fork, after_in_parent=_forking.clear, after_in_child=_forking.clear)
_at_fork(after_in_parent=_gate.release, after_in_child=_gate.release)
_at_fork(after_in_child=_guards.clear)
