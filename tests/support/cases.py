"""The tables in each family's ``cases.py``, which put its ops through the shared tests.

KERNELS     a `Kernel` for each CUDA source, by its name
GPU_CALLS   a `GpuCall` for each path through an op's launch code
THREADED    functions that make a call large enough for several CPU threads, and return its results
PROPERTIES  for each op, a function from `Draws` to a random `Call`
"""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from tests.support.helpers import ROOT, assert_close, noise

FAMILIES = sorted(path.parent.name for path in ROOT.glob("cuvision/_ops/*/__init__.py"))
FEATURES = noise(2, 96, 100, 100)  # for THREADED
PIXELS = noise(2, 6, 6, 8) / 4  # for the layers' GPU_CALLS


def gathered(table, families=FAMILIES):
    """One table, from all the families."""
    rows = [
        row
        for family in families
        for row in getattr(importlib.import_module(f"tests.ops.{family}.cases"), table).items()
    ]
    assert len(dict(rows)) == len(rows), f"two families share a name in {table}"
    return dict(rows)


@dataclass
class Kernel:
    variants: list[dict]  # every set of options that launch code can ask for
    # From a variant to a function, which takes a `Backend`, runs that variant and checks it.
    case: Callable
    # The variants in which 64-bit values outnumber AMD's scalar registers.
    may_park_scalars: Callable = lambda options: False


def gives(expected, op, *arguments, rounded_to=None):
    """For `Kernel.case`: the result is exact, or else within rounding in a dtype."""

    def check(backend):
        result = backend.call(op, *arguments)
        if rounded_to is None:
            np.testing.assert_array_equal(result, expected, strict=True)
        else:
            assert_close(result, expected, np.dtype(rounded_to))

    return check


class GpuCall:
    """A call that returns one array.

    `counts` are its launches, host syncs and bytes of workspace. With `mixes_devices`, its first
    two arguments are its only arrays that must share a device, so a test may move them apart.
    """

    def __init__(self, op, *arguments, counts=None, mixes_devices=False):
        self.op, self.arguments = op, list(arguments)
        self.counts, self.mixes_devices = counts, mixes_devices


def gradient(backward, wrt, **options):
    """`backward`, as a function that returns one of its gradients."""
    return lambda *given: getattr(backward(*given, wrt=wrt, **options), wrt)


def both_ways(case, *names):
    """For `PROPERTIES`: ``case(name, is_backward, draw)`` for each op and its backward."""
    return {
        name + suffix: partial(case, name, bool(suffix))
        for name in names
        for suffix in ("", "_backward")
    }
