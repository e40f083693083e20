"""Making a stream lose its races: by deferring it on the emulator, or by loading it on a card."""

import functools

import numpy as np

from cuvision._core.dtypes import FLOAT32
from cuvision._diagnostics.samples import samples
from tests.emulator import control
from tests.support.helpers import assert_sums

SAMPLES = {name: calls[0] for name, calls in samples(FLOAT32, "NCHW").items()}
# The ops whose results' lengths depend on the data, and their host syncs.
DATA_DEPENDENT = dict.fromkeys(("nms", "batched_nms", "soft_nms", "merge_boxes"), 1)
DATA_DEPENDENT |= {"remove_small_boxes": 1, "rle_encode": 2}
# Their samples call BLAS, which CuPy does not capture. The convolutions' take "direct".
UNCAPTURABLE = {*DATA_DEPENDENT, "deform_conv2d", "deform_conv2d_backward"}
CAPTURABLE = [name for name in SAMPLES if name not in UNCAPTURABLE]


@functools.cache
def _ballast(cupy):
    return cupy.cuda.Memory(1 if control.IS_ACTIVE else 1 << 28)


def hold_up(cupy, stream):
    """Give the stream with this handle some tens of milliseconds of work."""
    memory = _ballast(cupy)
    for _ in range(1 if control.IS_ACTIVE else 500):
        cupy.cuda.runtime.memsetAsync(memory.ptr, 0, memory.size, stream)


def assert_same_arrays(results, expected):
    for ours, theirs in zip(results, expected, strict=True):
        if ours.dtype.kind == "f":
            assert_sums(ours, theirs, ours.dtype)
        else:
            np.testing.assert_array_equal(ours, theirs, strict=True)
