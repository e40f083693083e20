"""Compiling ahead of the first call."""

import shutil
import sys
import time
from collections.abc import Sequence
from typing import NamedTuple

from cuvision._diagnostics.check import on_backend
from cuvision._diagnostics.samples import Sample

_BAR_WIDTH = 24


class Step(NamedTuple):
    label: str
    backend: str
    samples: list[Sample]


def warm_up(steps: Sequence[Step]) -> None:
    start = time.monotonic()
    for done, step in enumerate(steps):
        _show_progress(done, len(steps), step.label)
        for sample in step.samples:
            on_backend(sample, step.backend).run()
    _show_progress(len(steps), len(steps), f"done in {time.monotonic() - start:.0f} s")


def _show_progress(done: int, total: int, label: str) -> None:
    """In place on a terminal. A build's log gets a line for each step."""
    bar = "#" * (_BAR_WIDTH * done // total)
    line = f"[{bar:.<{_BAR_WIDTH}}] {done:>{len(str(total))}}/{total} {label}"
    if sys.stdout.isatty():
        width = shutil.get_terminal_size().columns - 1
        print(f"\r{line:<{width}.{width}}", end="\n" * (done == total), flush=True)
    else:
        print(line, flush=True)
