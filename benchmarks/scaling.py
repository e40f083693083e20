"""How each op's time and memory grow with ten times the work, and how long Ctrl-C waits."""

import re
import signal
import time
import tracemalloc
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.timing import Figures, format_seconds, print_header, print_row, race
from benchmarks.workloads import workloads

_TIMES = 10
_TICK_SECONDS = 0.005
_MAX_GROWTH = 15  # times the time, for ten times the work

COLUMNS = "Op, and its usual size", "Time", "At ten times", "× time", "× memory", "Ctrl-C waits"


def run(match: str, rounds: int) -> dict[str, Figures]:
    print_header(*COLUMNS)
    table = {}
    for words, make in workloads():
        usual = make(1)
        label = f"`{usual.func.__name__}`, {words}"
        if not re.search(match, label):
            continue
        large = make(_TIMES)
        figures = race({"usual": [usual], "large": [large]}, rounds, pause=0, seconds=0.05)
        figures["time"] = figures["large"] / figures["usual"]
        figures["memory"] = peak_bytes(large) / peak_bytes(usual)
        figures["wait"] = longest_wait(large)
        table[label] = figures
        print_row(*cells(label, figures))
    return table


def cells(label: str, figures: Figures) -> list[str]:
    return [
        label,
        format_seconds(figures["usual"]),
        format_seconds(figures["large"]),
        f"{figures['time']:.1f}" + f" (MISSES {_MAX_GROWTH})" * (figures["time"] > _MAX_GROWTH),
        f"{figures['memory']:.1f}",
        format_seconds(figures["wait"]),
    ]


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
