"""Compiling ahead of the first call."""

import multiprocessing
import os
import signal
import time
from collections.abc import Sequence
from concurrent.futures import Executor, ProcessPoolExecutor, ThreadPoolExecutor, as_completed
from typing import NamedTuple

from cuvision._core.compile_notice import silence
from cuvision._core.dtypes import DType
from cuvision._core.loading import start_thread
from cuvision._cpu.threads import get_num_threads
from cuvision._diagnostics.check import on_backend
from cuvision._diagnostics.samples import samples


class Step(NamedTuple):
    op: str
    dtype: DType
    layout: str
    backend: str


def warm_up(steps: Sequence[Step]) -> set[str]:
    """Run each step's samples, and return the names of the CPU kernels that could not be kept."""
    start, unsaved, done = time.monotonic(), set(), 0
    for backend in dict.fromkeys(step.backend for step in steps):
        own = [step for step in steps if step.backend == backend]
        pool = _pool_for(backend, min(get_num_threads(), len(own)))
        try:
            pending = {pool.submit(_run, step): step for step in own}
            for future in as_completed(pending):
                unsaved.update(future.result())
                (op, dtype, layout, _), done = pending[future], done + 1
                print(f"[{done}/{len(steps)}] {op}, {dtype} {layout}, {backend}", flush=True)
        finally:
            pool.shutdown(cancel_futures=True)
    print(f"Done in {time.monotonic() - start:.0f} s")
    return unsaved


def _pool_for(backend: str, workers: int) -> Executor:
    """numba compiles under a lock, so it takes processes. Those would each claim GPU memory."""
    if backend == "cpu" and workers > 1:
        return ProcessPoolExecutor(workers, multiprocessing.get_context("spawn"), _end_with_parent)
    return ThreadPoolExecutor(workers)


def _end_with_parent() -> None:
    """Make a worker exit quietly on Ctrl-C, and when its parent is killed."""

    def watch() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    start_thread(watch)
    if signal.getsignal(signal.SIGINT) is signal.default_int_handler:  # it may be ignored
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def _run(step: Step) -> list[str]:
    silence()
    for sample in samples(step.dtype, step.layout, [step.op])[step.op]:
        on_backend(sample, step.backend).run()
    if step.backend == "gpu":
        return []
    from cuvision._cpu.cache import unsaved  # imported late, because it loads numba

    return unsaved
