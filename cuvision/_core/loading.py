"""Importing and compiling at an op's first call, safe from interrupts.

An exception from a signal handler leaves numba half imported for good, and LLVM swallows one that
is raised in its callbacks. Handlers run only on the main thread, so another thread does this work.
"""

import functools
import importlib
import sys
import threading
import traceback
from _thread import start_new_thread  # bound now, like SimpleQueue: gevent may patch both later
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any, TypeVar

from cuvision._core.forks import without_forks

Result = TypeVar("Result")


def import_safely(module: str) -> Any:
    """Import a module that `import cuvision` leaves out."""
    return run_uninterrupted(functools.partial(importlib.import_module, module))


# sys.modules cannot serve as the cache: it holds half-imported modules, and is emptied at exit.
load = functools.cache(import_safely)


def run_uninterrupted(function: Callable[[], Result]) -> Result:
    """Call `function` off the main thread. An interrupt ends the wait, but not the function."""
    function = functools.partial(without_forks, function)
    is_main = threading.get_ident() == threading.main_thread().ident
    if not is_main or sys.is_finalizing() or _is_importing_or_compiling():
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


def _is_importing_or_compiling() -> bool:
    """Whether this thread holds a lock that another might need: an import's, or numba's."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return any(str(name).startswith(("importlib._bootstrap", "numba.")) for name in modules)


def start_thread(function: Callable[[], None]) -> bool:
    """Start a daemon thread in one step: an interrupt inside `Thread.start` can strand a thread."""
    try:
        start_new_thread(function, ())
    except RuntimeError:  # the interpreter is shutting down, or has run out of threads
        return False
    return True
