"""What the tests share: a backend to run one test body on, and inputs that are awkward to read."""

import dataclasses
import importlib.util
import os
import re
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from cuvision import NV12, Letterboxed
from cuvision._core.interop import dlpack

ROOT = Path(__file__).parents[2]
FLOATS = [np.dtype(kind) for kind in (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)]
LAYOUTS = ("NCHW", "NHWC")
NAN, INF = np.nan, np.inf


def skip_unless_ci(reason):
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason, allow_module_level=True)


def require(*modules):
    """For what the dev extra installs, but a machine with no network may lack."""
    for module in modules:
        if importlib.util.find_spec(module) is None:
            skip_unless_ci(f"{module} is not installed: it comes with the dev extra")


class Backend:
    """Runs ops on NumPy data, which it moves to its device with every stride kept."""

    def __init__(self, xp):
        self.xp = xp
        self.is_gpu = xp is not np

    def put(self, value):
        if isinstance(value, list):
            return [self.put(entry) for entry in value]
        if isinstance(value, NV12):
            return value.map_arrays(self.put)
        if not self.is_gpu or not isinstance(value, np.ndarray):
            return value
        if value.size == 0:
            return self.xp.empty(value.shape, value.dtype)
        # Just the bytes that the view spans, so that a kernel which strays from them is caught.
        span, start = _span_of(value)
        return self.xp.ndarray(
            value.shape, value.dtype, self.xp.asarray(span).data + start, value.strides
        )

    def get(self, array):
        return array.get() if self.is_gpu else array

    def call(self, op, *arguments, **options):
        """The result in NumPy, once it is seen to be fresh and the inputs to be untouched."""
        moved = [self.put(argument) for argument in arguments]
        options = {name: self.put(value) for name, value in options.items()}
        given = [*moved, *options.values()]
        given += [entry for value in given if isinstance(value, list) for entry in value]
        given += [
            plane for value in given if isinstance(value, NV12) for plane in (value.y, value.uv)
        ]
        arrays = [array for array in given if isinstance(array, self.xp.ndarray)]
        before = [self._bytes_of(array) for array in arrays]
        result = op(*moved, **options)
        assert [self._bytes_of(array) for array in arrays] == before
        return self._fetch(result)

    def _fetch(self, result):
        if isinstance(result, tuple | list):
            return type(result)(map(self._fetch, result))
        if result is None or isinstance(result, dict):
            return result
        if isinstance(result, Letterboxed):
            assert type(result.matrices) is type(result.sizes) is np.ndarray
            return dataclasses.replace(result, images=self._fetch(result.images))
        if dataclasses.is_dataclass(result):
            return type(result)(*map(self._fetch, vars(result).values()))
        assert type(result) is self.xp.ndarray
        assert result.flags.c_contiguous
        return self.get(result)

    def _bytes_of(self, array):
        if not self.is_gpu:
            return _span_of(array)[0].tobytes() if array.size else b""
        memory = array.data.mem
        start = self.xp.cuda.MemoryPointer(memory, 0)
        return self.xp.ndarray(memory.size, np.uint8, start).get().tobytes()


def _span_of(array):
    """The memory from a view's lowest element to its highest, and the byte its first is at."""
    reach = [(n - 1) * stride for n, stride in zip(array.shape, array.strides, strict=True)]
    lowest = array[tuple(slice(-1, None) if step < 0 else slice(1) for step in reach)]
    size = sum(map(abs, reach)) + array.itemsize
    span = np.lib.stride_tricks.as_strided(lowest.reshape(1).view(np.uint8), (size,), (1,))
    return span, -sum(min(step, 0) for step in reach)


def noise(*shape, dtype=np.float32, low=-1.0, high=1.0, seed=0):
    return np.random.default_rng([seed, *shape]).uniform(low, high, shape).astype(dtype)


def assert_close(result, expected, dtype, positions=32):
    """For data in [-1, 1], sampled at coordinates of up to `positions` pixels.

    A coordinate takes a few roundings in the compute type, and neighbouring pixels differ by at
    most 2. Then the result is rounded once to its own type.
    """
    assert (result.shape, result.dtype) == (expected.shape, dtype)
    compute = np.finfo(np.float64 if dtype == np.float64 else np.float32)
    np.testing.assert_allclose(
        result.astype(np.float64),
        expected,
        rtol=float(ml_dtypes.finfo(dtype).eps) / 2,
        atol=8 * positions * float(compute.eps),
    )


def assert_sums(result, expected, dtype, slack=0.0):
    """For sums of terms in no set order, which are then rounded once to their own type.

    Their error is a few dozen roundings at the size of the largest sum, or of a term, which is 1.
    """
    assert (result.shape, result.dtype) == (expected.shape, dtype)
    size = np.abs(expected[np.isfinite(expected)]).max(initial=1)
    compute = np.finfo(np.float64 if dtype == np.float64 else np.float32)
    np.testing.assert_allclose(
        result.astype(np.float64),
        expected,
        rtol=float(ml_dtypes.finfo(dtype).eps) / 2,
        atol=32 * float(compute.eps) * size + slack,
    )


def assert_gradients(record, expected, arguments, layout="NCHW"):
    """Each field against `expected`'s entry, in the dtype of the argument of its name, or None."""
    for name, gradient in vars(record).items():
        if arguments.get(name) is None:
            assert gradient is None
        else:
            is_image = name in ("input", "offset", "mask")
            wanted = in_layout(expected[name], layout) if is_image else expected[name]
            assert_sums(gradient, wanted, arguments[name].dtype)


def assert_rounded(result, expected, slack=1e-3):
    """A uint8 result is the nearest to `expected`, or either of two within `slack` of a tie."""
    assert (result.shape, result.dtype) == (expected.shape, np.uint8)
    assert np.abs(result - np.clip(np.nan_to_num(expected), 0, 255)).max() <= 0.5 + slack


def in_layout(array, layout):
    """[N, C, ...] as a contiguous array with those axes."""
    return np.moveaxis(array, 1, -1).copy() if layout.endswith("C") else array


def frames(*shape, seed=0):
    return noise(*shape, low=0, high=256, seed=seed).astype(np.uint8)


def assert_refused(backend, op, arguments, error, message):
    with pytest.raises(error, match=f"^{op.__name__}: {message}"):
        op(**{name: backend.put(value) for name, value in arguments.items()})


def _flipped(array):
    return np.flip(np.flip(array).copy())


def _transposed(array):
    return np.asfortranarray(array)


def _second_axis_last(array):
    return np.moveaxis(np.moveaxis(array, 1, -1).copy(), -1, 1) if array.ndim > 1 else array


def _gapped(array):
    filler = 1 if array.dtype.kind in "biu" else np.nan
    memory = np.full([2 * length + 1 for length in array.shape], filler, array.dtype)
    view = memory[(slice(1, None, 2),) * array.ndim]
    view[...] = array
    return view


def broadcast(array, view):
    """An equal array with no stride along each axis where it repeats, and else laid by `view`."""
    least = array
    for axis, length in enumerate(array.shape):
        if (first := least.take([0], axis)).repeat(length, axis).tobytes() == least.tobytes():
            least = first
    return np.broadcast_to(view(least), array.shape)


def _read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


# Each gives an equal array that lies differently in memory.
VIEWS = {
    "reversed": _flipped,
    "transposed": _transposed,
    "second-axis-last": _second_axis_last,
    "gapped": _gapped,
    "read-only": _read_only,
}


def run_python(code, cwd=ROOT, **environment):
    """What a script prints in a fresh interpreter. It must succeed, and warn of nothing."""
    done = subprocess.run(
        [sys.executable, "-c", textwrap.dedent(code)],
        cwd=cwd,
        env={**os.environ, **environment},
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert (done.returncode, done.stderr) == (0, ""), done.stderr
    return done.stdout.strip()


def recipes_in(page):
    """The names that the Python blocks of a page of the manual define."""
    names, text = {}, (ROOT / "docs" / page).read_text("utf-8")
    for code in re.findall(r"```python\n(.*?)```", text, re.DOTALL):
        exec(code, names)
    return SimpleNamespace(**names)


class DLPackOnly:
    def __init__(self, array):
        self.producer = dlpack.exportable(array)

    def __dlpack__(self, **options):
        return self.producer.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.producer.__dlpack_device__()
