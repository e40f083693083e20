"""Helper threads that join in their callers' jobs.

A signal handler can raise between any two steps of a caller. So a caller takes no lock: each step
is one call of a container written in C, and leaves the pool in a state that it can go on from.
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
        # A helper signs in and then looks for the function, and `close` does the reverse. So
        # either the caller waits for this helper, or this helper finds nothing to run.
        self.running.add(get_ident())
        try:
            self.function()
        except BaseException as error:
            self.errors.append(error)
        self.running.remove(get_ident())
        self.departures.put(None)

    def close(self) -> None:
        """Let go of the function's arrays, and wait for the helpers that are running it."""
        self.function = _do_nothing
        while self.running:
            self.departures.get()


class Pool:
    def __init__(self) -> None:
        self._offers: deque[SharedJob] = deque()  # a job once for each helper that it has room for
        self._wakeups: SimpleQueue[None] = SimpleQueue()
        self._helpers: dict[int, int] = {}  # threads, by their place in the pool
        self._is_retired = False

    def grow_to(self, size: int) -> None:
        if len(self._helpers) < size:
            for place in set(range(size)).difference(self._helpers):
                start_thread(partial(self._serve, place))

    def offer(self, job: SharedJob, helpers: int) -> None:
        """Helpers that are busy join in when they are free, if the job is still on offer."""
        self._offers.extend([job] * helpers)
        # More wake-ups than offers would pile up while all the threads are busy.
        while self._wakeups.qsize() < len(self._offers):
            self._wakeups.put(None)

    def withdraw(self, job: SharedJob) -> None:
        try:
            while self._offers:
                self._offers.remove(job)
        except ValueError:  # the rest are other callers'
            pass

    def retire(self) -> None:
        """End the threads, once they have run what they are running."""
        self._is_retired = True
        self._wakeups.put(None)

    def _serve(self, place: int) -> None:
        # A thread records itself, since its starter might be interrupted. So two may come.
        if self._helpers.setdefault(place, get_ident()) != get_ident():
            return
        while not self._is_retired:
            self._wakeups.get()
            try:
                self._offers.popleft().join_in()
            except IndexError:  # it has been withdrawn
                continue
        self._wakeups.put(None)  # for the next thread
