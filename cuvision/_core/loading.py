"""Importing and compiling at an op's first call, safe from interrupts.

An exception from a signal handler leaves numba half imported for good, and LLVM drops one that is
raised in its callbacks. Handlers run on the main thread alone, so another thread does this work.
"""

import functools
import importlib
import sys
import threading
from _thread import start_new_thread  # bound with SimpleQueue: gevent may replace both later
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

from cuvision._core.forks import without_forks

Result = TypeVar("Result")


def import_safely(module: str) -> Any:
    """Import a module that `import cuvision` leaves out."""
    return run_uninterrupted(functools.partial(importlib.import_module, module))


# sys.modules would not do: it has modules that are half imported, and is emptied at exit.
load = functools.cache(import_safely)


def run_uninterrupted(function: Callable[[], Result]) -> Result:
    """An interrupt ends the caller's wait, while `function` runs on to its end."""
    function = functools.partial(without_forks, function)
    is_main = threading.get_ident() == threading.main_thread().ident
    # Inside numba's compiler, another thread would wait for ever for the lock that this one holds.
    lock = getattr(sys.modules.get("numba.core.compiler_lock"), "global_compiler_lock", None)
    if not is_main or sys.is_finalizing() or (lock and lock.is_locked()):
        return function()
    outcome: SimpleQueue[tuple[Any, BaseException | None]] = SimpleQueue()

    def run() -> None:
        try:
            outcome.put((function(), None))
        except BaseException as error:
            outcome.put((None, error))

    if not start_thread(run):
        return function()
    result, error = outcome.get()
    if error is not None:
        raise error
    return result  # type: ignore[no-any-return]


def start_thread(function: Callable[[], None]) -> bool:
    """Start a daemon thread, in one step: an interrupt inside `Thread.start` can strand it."""
    try:
        start_new_thread(function, ())
    except RuntimeError:  # the interpreter is shutting down, or has no thread to give
        return False
    return True
