"""Running kernels, which release the GIL, on several threads."""

import os
import sys
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from cuvision._core.checks import check_integer
from cuvision._cpu.cpu_count import MAX_THREADS, default_thread_count
from cuvision._cpu.float_mode import capture_float_mode
from cuvision._cpu.thread_pool import Pool, SharedJob, abandoned_jobs

Task = TypeVar("Task")

# Costs are rough nanoseconds on one core. Waking a thread takes about 50 us, so each thread must
# get a few times that much work.
_COST_PER_THREAD = 150_000
# Chunks of this cost balance the load, for about 1% in overhead.
_COST_PER_CHUNK = 500_000
# Ctrl-C waits for a kernel to return, so a call of one should cost no more than this.
PIECE_COST = 20e6
# After this long, a second Ctrl-C stops waiting for a helper that is still inside a long task.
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


def parallel_for(work: Callable[[int, int], None], start: int, stop: int, cost: float) -> None:
    """Call ``work(start, stop)`` on chunks of a range, in parallel if `cost` (ns) is high."""
    if cost < 2 * _COST_PER_THREAD:
        work(start, stop)
        return
    threads = threads_for(cost)
    count = stop - start
    rounds = max(2, min(cost / threads / _COST_PER_CHUNK, 256), cost / threads / PIECE_COST)
    chunks = min(count, threads * int(rounds))

    def worker(tasks: Iterator[int]) -> None:
        for chunk in tasks:
            work(start + count * chunk // chunks, start + count * (chunk + 1) // chunks)

    run_tasks(worker, range(chunks), threads)


class Piece(NamedTuple):
    """Part of a range that one thread must sum in order."""

    start: int
    stop: int
    is_first: bool
    is_last: bool


def pieces(start: int, stop: int, cost: float) -> Iterator[Piece]:
    """Cut a range whose items take `cost` ns in all into one piece or more, for Ctrl-C's sake."""
    count = stop - start
    parts = max(min(int(cost / PIECE_COST), count), 1)
    for part in range(parts):
        ends = start + count * part // parts, start + count * (part + 1) // parts
        yield Piece(*ends, part == 0, part == parts - 1)


def run_tasks(
    worker: Callable[[Iterator[Task]], None], tasks: Sequence[Task], threads: int
) -> None:
    """Run `worker` on the calling thread and on helpers, all drawing from one queue of tasks."""
    queue = iter(list(tasks))  # a list's iterator yields each item once, even across threads
    if threads == 1 or len(tasks) < 2 or sys.is_finalizing():
        worker(queue)
        return
    set_float_mode = capture_float_mode()

    def run_helper() -> None:
        set_float_mode()
        try:
            worker(queue)
        except BaseException:
            deque(queue, 0)  # drain the queue, so that no other thread starts a task
            raise

    pool, job = _pool, SharedJob(run_helper)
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
        # A local name for the error would form a cycle between this frame and its traceback.
        raise job.errors.pop()


def _abandon(pool: Pool, job: SharedJob, tasks: Iterator[Task], deadline: float) -> None:
    """Drain the tasks and wait for the running ones. Ignore interrupts until `deadline`."""
    while True:
        try:
            deque(tasks, 0)
            abandoned_jobs.add(job)
            pool.withdraw(job)
            job.close()
            abandoned_jobs.discard(job)
            job.errors.clear()
            return
        except BaseException:
            if time.monotonic() > deadline:
                abandoned_jobs.discard(job)
                raise


def _forget_pool() -> None:
    """Start a new pool in a forked child, which has none of its parent's threads.

    The child may go on to narrow its CPU affinity, so it also finds its own default thread count.
    """
    global _pool, _thread_count
    _pool = Pool()
    abandoned_jobs.clear()
    if not _is_count_chosen:
        _thread_count = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_pool)
