"""Sharing kernels that release the GIL among threads."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

from cuvision._core.checks import check_integer
from cuvision._cpu.cores import MAX_THREADS, default_thread_count
from cuvision._cpu.float_mode import capture_float_mode
from cuvision._cpu.thread_pool import Pool, SharedJob

Task = TypeVar("Task")

# Costs are rough nanoseconds on one core. Waking a thread takes about 50 us, so it must be given
# a few times that much.
_COST_PER_THREAD = 150_000
# Chunks this long even out a slow thread and let Ctrl-C through, at about 1% in overhead.
_COST_PER_CHUNK = 500_000
# After this long, a second Ctrl-C ends the wait for a helper whose task cannot be cut.
_PATIENCE_SECONDS = 1

_thread_count: int | None = None
_is_count_chosen = False
_pool = Pool()


def get_num_threads() -> int:
    """How many threads a call on the CPU may use, the caller's included.

    The default is ``CUVISION_NUM_THREADS`` if that is set, or else the least of the CPUs that this
    process may run on, its cgroup's quota and ``OMP_NUM_THREADS``.
    """
    global _thread_count
    if _thread_count is None:
        _thread_count = default_thread_count()
    return _thread_count


def set_num_threads(n: int) -> None:
    """Let each call on the CPU use up to `n` threads. Results are the same for every `n`.

    Examples
    --------
    >>> import cuvision
    >>> before = cuvision.get_num_threads()
    >>> cuvision.set_num_threads(1)
    >>> cuvision.get_num_threads()
    1
    >>> cuvision.set_num_threads(before)
    """
    global _thread_count, _is_count_chosen, _pool
    count = check_integer("set_num_threads", "n", n, 1, MAX_THREADS)
    _is_count_chosen = True
    if count != _thread_count:
        fresh = Pool()
        _thread_count, _pool, old = count, fresh, _pool
        old.retire()


def threads_for(cost: float) -> int:
    """How many threads a job of about `cost` nanoseconds is worth."""
    if cost < 2 * _COST_PER_THREAD:
        return 1
    return min(get_num_threads(), int(cost / _COST_PER_THREAD))


def spread(work: Callable[[int, int], None], start: int, stop: int, cost: float) -> None:
    """Cover a range with calls of ``work(start, stop)``, on as many threads as it is worth."""
    if cost < 2 * _COST_PER_THREAD:
        work(start, stop)
        return
    threads = threads_for(cost)
    count = stop - start
    chunks = min(count, threads * max(2, min(int(cost / _COST_PER_CHUNK / threads), 256)))

    def worker(mine: Iterator[int]) -> None:
        for chunk in mine:
            work(start + count * chunk // chunks, start + count * (chunk + 1) // chunks)

    share(worker, range(chunks), threads)


def share(worker: Callable[[Iterator[Task]], None], tasks: Sequence[Task], threads: int) -> None:
    """Run `worker` on the calling thread and on helpers, all drawing from one queue of tasks."""
    queue = iter(list(tasks))  # a list's iterator hands out each item once, whoever asks
    if threads == 1 or len(tasks) < 2 or sys.is_finalizing():
        worker(queue)
        return
    take_float_mode = capture_float_mode()

    def help_out() -> None:
        take_float_mode()
        try:
            worker(queue)
        except BaseException:
            deque(queue, 0)  # leave the others nothing more to start
            raise

    pool, job = _pool, SharedJob(help_out)
    try:
        pool.offer(job, min(threads, len(tasks)) - 1)
        pool.grow_to(get_num_threads() - 1)
        worker(queue)
        pool.withdraw(job)
        job.close()
    except BaseException:
        # Not a `finally`, which an interrupt could cut short with a helper still writing `out`.
        _abandon(pool, job, queue, time.monotonic() + _PATIENCE_SECONDS)
        raise
    if job.errors:
        del job.errors[1:]
        raise job.errors.pop()  # unnamed, or this frame and its traceback would form a cycle


def _abandon(pool: Pool, job: SharedJob, tasks: Iterator[Task], deadline: float) -> None:
    """Start no more tasks, and wait for those that have started, through further interrupts."""
    while True:
        try:
            deque(tasks, 0)
            pool.withdraw(job)
            job.close()
            job.errors.clear()
            return
        except BaseException:
            if time.monotonic() > deadline:
                raise


def _forget_pool() -> None:
    """A forked child has none of its parent's threads.

    It may also go on to narrow its own affinity, so it finds its own default.
    """
    global _pool, _thread_count
    _pool = Pool()
    if not _is_count_chosen:
        _thread_count = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_pool)
