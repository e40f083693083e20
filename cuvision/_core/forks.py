"""Making a fork wait until no other thread is importing, compiling or calling BLAS.

A child has only the thread that forked. It would wait for ever on any lock that another thread
held at the time, in an import, in numba's compiler or in BLAS.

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
_forking: set[int] = set()  # the id of the thread that is forking, if any
_guards: dict[int, Any] = {}  # a lock for each thread, which it holds inside `without_forks`
_other_locks: list[Any] = []


def without_forks(function: Callable[[], Result]) -> Result:
    """Call `function`, and make any fork wait for it. Callers do not wait for each other."""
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
    """Have each fork take another library's `RLock` first. Call this inside `without_forks`."""
    _other_locks.append(lock)
    _at_fork(after_in_parent=lock.release, after_in_child=lock.release)


@atexit.register
def _wait_for_guards() -> None:
    """Wait until no thread is inside `without_forks`.

    This also runs at exit: Ctrl-C leaves a compilation running, and LLVM may crash if the process
    ends in the middle of one.
    """
    for guard in list(_guards.values()):
        with guard:
            pass


def _before_fork() -> None:
    try:
        _acquire_once(_gate)
        _forking.add(get_ident())
        _wait_for_guards()
        if sys.modules.get("numba"):
            importlib.import_module("numba")  # waits if the user's program is importing it
        for lock in _other_locks:
            _acquire_once(lock)
    except BaseException:
        # Python reports the interrupt and forks all the same, so the wait must go on.
        _before_fork()
        raise


def _acquire_once(lock: Any) -> None:
    """Acquire an `RLock`, unless this thread already holds it."""
    if not lock._is_owned():
        lock.acquire()


def _at_fork(**hooks: Callable[[], object]) -> None:
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**hooks)


# concurrent.futures.thread and logging (which it imports) register hooks that take a lock before a
# fork and release it after. numba can import them at any time, so this file imports them first:
# - `before` hooks run newest first, so ours finishes waiting before theirs take their locks.
# - If they were imported while our hook waits, that fork would run only their `after` hooks, which
#   would release locks that were never taken.
_at_fork(before=_before_fork, after_in_parent=_forking.clear, after_in_child=_forking.clear)
_at_fork(after_in_parent=_gate.release, after_in_child=_gate.release)
_at_fork(after_in_child=_guards.clear)
