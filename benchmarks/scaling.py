"""How each op's time and memory grow with ten times the work, and how long Ctrl-C waits."""

import re
import signal
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.timing import format_seconds, print_header, print_row, race
from benchmarks.workloads import workloads

_TIMES = 10
_TICK_SECONDS = 0.005


def run(match: str, rounds: int) -> None:
    print_header(
        "Op", "Usual size", "Time", "At ten times", "× time", "× memory", "Longest wait for Ctrl-C"
    )
    for words, make in workloads():
        usual = make(1)
        name = f"`{usual.func.__name__}`"
        if not re.search(match, f"{name}, {words}"):
            continue
        large = make(_TIMES)
        usual(), large()
        times = race({"usual": [usual], "large": [large]}, rounds, pause=0)
        print_row(
            name,
            words,
            *map(format_seconds, times.values()),
            f"{times['large'] / times['usual']:.1f}",
            f"{peak_bytes(large) / peak_bytes(usual):.1f}",
            format_seconds(longest_wait(large)),
        )


def peak_bytes(call: Callable[[], Any]) -> int:
    """With the result. Kernels allocate nothing, so NumPy's account of its arrays is the whole."""
    tracemalloc.start()
    call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def longest_wait(call: Callable[[], Any]) -> float:
    """The longest that a timer's signal waits for its handler during a call, as Ctrl-C would."""
    ticks = [time.perf_counter()]
    previous = signal.signal(signal.SIGALRM, lambda *_: ticks.append(time.perf_counter()))
    signal.setitimer(signal.ITIMER_REAL, _TICK_SECONDS, _TICK_SECONDS)
    call()
    signal.setitimer(signal.ITIMER_REAL, 0)
    signal.signal(signal.SIGALRM, previous)
    return float(np.diff([*ticks, time.perf_counter()]).max())
