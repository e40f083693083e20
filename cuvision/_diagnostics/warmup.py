"""Compiling ahead of the first call."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from cuvision._diagnostics.check import on_backend
from cuvision._diagnostics.samples import Sample


class Step(NamedTuple):
    label: str
    backend: str
    samples: list[Sample]


def warm_up(steps: Sequence[Step]) -> None:
    start = time.monotonic()
    for number, step in enumerate(steps, 1):
        print(f"[{number}/{len(steps)}] {step.label}", flush=True)
        for sample in step.samples:
            on_backend(sample, step.backend).run()
    print(f"Done in {time.monotonic() - start:.0f} s")
