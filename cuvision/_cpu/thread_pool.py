"""Helper threads that join in their callers' jobs.

A signal handler can raise between any two steps of a caller. So a caller takes no lock: each step
is one atomic call on a container written in C, and leaves the pool in a valid state.
"""

from collections import deque
from collections.abc import Callable
from functools import partial
from queue import SimpleQueue
from threading import get_ident

from cuvision._core.loading import start_thread


def _do_nothing() -> None:
    pass


class SharedJob:
    """A function that any number of helpers may run until its caller closes the job."""

    __slots__ = ("departures", "errors", "function", "running")

    def __init__(self, function: Callable[[], None]) -> None:
        self.function = function
        self.running: set[int] = set()
        self.departures: SimpleQueue[None] = SimpleQueue()
        self.errors: list[BaseException] = []

    def join_in(self) -> None:
        # A helper registers and then reads the function. `close` clears the function and then
        # looks for helpers. So either the caller waits for this helper, or the helper runs nothing.
        self.running.add(get_ident())
        try:
            self.function()
        except BaseException as error:
            self.errors.append(error)
        self.running.remove(get_ident())
        self.departures.put(None)

    def close(self) -> None:
        """Drop the function, and so its arrays, and wait for the helpers that are running it."""
        self.function = _do_nothing
        while self.running:
            self.departures.get()


abandoned_jobs: set[SharedJob] = set()  # their callers were interrupted, and wait for the helpers


def leave_if_abandoned() -> None:
    """Raise in a helper whose caller no longer wants its work. The caller discards the error."""
    if any(get_ident() in job.running for job in tuple(abandoned_jobs)):
        raise InterruptedError


class Pool:
    def __init__(self) -> None:
        self._offers: deque[SharedJob] = deque()  # each job, repeated for each helper it can use
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._helpers: dict[int, int] = {}  # thread ids, by their index in the pool
        self._is_retired = False

    def grow_to(self, size: int) -> None:
        if len(self._helpers) < size:
            for index in set(range(size)).difference(self._helpers):
                start_thread(partial(self._serve, index))

    def offer(self, job: SharedJob, helpers: int) -> None:
        """Offer `job` to some helpers. A busy helper joins later, if the job is still on offer."""
        self._offers.extend([job] * helpers)
        # More wake-ups than offers would pile up while all the threads are busy.
        while self._wakeups.qsize() < len(self._offers):
            self._wakeups.put(None)

    def withdraw(self, job: SharedJob) -> None:
        try:
            while self._offers:
                self._offers.remove(job)
        except ValueError:  # the remaining offers belong to other callers
            pass

    def retire(self) -> None:
        """End the threads, once they have finished their current jobs."""
        self._is_retired = True
        self._wakeups.put(None)

    def _serve(self, index: int) -> None:
        # A thread registers itself, since its starter might be interrupted. So two threads can be
        # started for one index, and the second exits.
        if self._helpers.setdefault(index, get_ident()) != get_ident():
            return
        while not self._is_retired:
            self._wakeups.get()
            try:
                self._offers.popleft().join_in()
            except IndexError:  # the offer has been withdrawn
                continue
        self._wakeups.put(None)  # wake the next thread, so that it exits too
