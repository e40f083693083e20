"""Timing contestants side by side."""

import itertools
import statistics
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

# One call for each variant of the input. They are taken in turn.
Calls: TypeAlias = Sequence[Callable[[], Any]]
# The numbers of one row of a table, by name.
Figures: TypeAlias = dict[str, float]

ROUND_SECONDS = 0.15
_PAUSE_SECONDS = 0.25  # lets the last library's spinning threads go to sleep


def wall_time(call: Callable[[], Any]) -> float:
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def race(
    contestants: Mapping[str, Calls],
    rounds: int,
    clock: Callable[[Callable[[], Any]], float] = wall_time,
    pause: float = _PAUSE_SECONDS,
    seconds: float = ROUND_SECONDS,
) -> dict[str, float]:
    """Seconds per call: the median over alternating rounds of each round's median."""
    medians: dict[str, list[float]] = {name: [] for name in contestants}
    queues = {name: itertools.cycle(calls) for name, calls in contestants.items()}
    for _ in range(rounds):
        for name, queue in queues.items():
            time.sleep(pause)
            clock(next(queue))  # wakes the library's threads
            samples: list[float] = []
            deadline = time.perf_counter() + seconds
            while not samples or time.perf_counter() < deadline:
                samples.append(clock(next(queue)))
            medians[name].append(statistics.median(samples))
    return {name: statistics.median(values) for name, values in medians.items()}


def format_seconds(seconds: float) -> str:
    for unit, name in ((1, "s"), (1e-3, "ms")):
        if seconds >= unit:
            return f"{seconds / unit:.3g} {name}"
    return f"{seconds * 1e6:.3g} µs"


def format_ratio(ratio: float, target: float | None) -> str:
    text = f"{ratio:.0f}" if ratio >= 20 else f"{ratio:.1f}"
    return text if target is None else f"{text} ({'≥' if ratio >= target else 'MISSES'} {target:g})"


def print_header(*columns: str) -> None:
    print()
    print_row(*columns)
    print_row(*["---"] * len(columns))


def print_row(*cells: str) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)
