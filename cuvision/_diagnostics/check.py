"""Checking each op on each backend against its float64 result on the CPU."""

import dataclasses
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from cuvision._core.dtypes import FLOAT64, Array, DType, is_float
from cuvision._diagnostics.samples import Sample

# Fractions of the largest value. A half result is rounded only once, except in GPU convolutions.
TOLERANCES = {"float32": 1e-4, "float16": 2**-9, "bfloat16": 2**-7}
_NAME_WIDTH, _CELL_WIDTH = 31, 18


def check(by_name: Mapping[str, list[Sample]], backends: Sequence[str], dtype: DType) -> bool:
    """Print a row for each op as it is done, and return whether all are right."""
    _print_row("op", backends)
    problems = []
    for name, samples in by_name.items():
        cells = []
        for backend in backends:
            try:
                error = max(_error(sample, backend) for sample in samples)
            except Exception as failure:  # one broken op must not hide the others
                cells.append("FAILED")
                problems.append(f"{name} on the {backend}: {type(failure).__name__}: {failure}")
                continue
            is_right = error <= TOLERANCES[dtype.name]
            cells.append(f"{'ok' if is_right else 'FAILED':<6} {error:.0e}")
            if not is_right:
                problems.append(f"{name} on the {backend}: off by {error:.2g} of its largest value")
        _print_row(name, cells)
    count = len(by_name) * len(backends)
    print("", *problems, f"{count - len(problems)} of {count} passed", sep="\n")
    return not problems


def on_backend(sample: Sample, backend: str) -> Sample:
    return sample if backend == "cpu" else sample.converted(sys.modules["cupy"].asarray)


def _print_row(name: str, cells: Sequence[str]) -> None:
    row = f"{name:<{_NAME_WIDTH}}" + "".join(f"{cell:<{_CELL_WIDTH}}" for cell in cells)
    print(row.rstrip(), flush=True)


def _error(sample: Sample, backend: str) -> float:
    exact = sample.converted(
        lambda array: array.astype(FLOAT64) if is_float(array.dtype) else array
    )
    results = on_backend(sample, backend).run()
    pairs = zip(arrays_in(results), arrays_in(exact.run()), strict=True)
    return max(_difference(*pair) for pair in pairs)


def arrays_in(result: Any) -> Iterator[Array]:
    if dataclasses.is_dataclass(result):
        result = list(vars(result).values())
    for array in result if isinstance(result, list | tuple) else [result]:
        if isinstance(array, dict):  # a mask's run lengths
            yield np.array([*array["size"], *array["counts"].encode()])
        elif array is not None:
            yield array if isinstance(array, np.ndarray) else array.get()


def _difference(result: Array, expected: Array) -> float:
    if result.shape != expected.shape or not is_float(expected.dtype):
        return 0.0 if np.array_equal(result, expected) else math.inf
    result, expected = result.astype(FLOAT64), expected.astype(FLOAT64)
    error = float(np.abs(result - expected).max() / np.abs(expected).max())
    return math.inf if math.isnan(error) else error
