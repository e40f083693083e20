"""Compiling and launching kernels."""

import functools
from collections.abc import Iterable
from typing import Any

import cupy

from cuvision._core.dtypes import Array, DType
from cuvision._core.placeholders import Placeholder, Variable, derived
from cuvision._core.strides import Axes
from cuvision._gpu.parameters import Declarations
from cuvision._gpu.sources import compiler_flags, read_source

MOST_BLOCKS_YZ = 65_535
# ROCm counts a launch's threads along x in 32 bits. This allows for blocks of 256.
MOST_BLOCKS_X = 2**24 - 1


class Kernel:
    """One variant of a kernel in ``<source>.cu``. Calling it adds a launch to its arrays' plan."""

    def __init__(self, source: str, name: str, **options: str | int) -> None:
        code = read_source(source)
        self._kernel = cupy.RawKernel(code, name, compiler_flags(options, cupy.cuda.runtime.is_hip))
        self._converters = Declarations(code, options).converters(name)

    def __call__(
        self, grid: Axes, block: Axes, *arguments: Any, also_reads: Iterable[Placeholder] = ()
    ) -> None:
        """`also_reads` are arrays that the kernel finds by addresses in a record."""
        assert all(grid), "CuPy would run an empty grid as one block"
        typed = [
            derived(convert, value) if type(value) is Variable else convert(value)
            for convert, value in zip(self._converters, arguments, strict=True)
        ]
        plan = next(value.plan for value in typed if type(value) is Placeholder)
        plan.launch(self._kernel, grid, block, typed, also_reads)


load_kernel = functools.cache(Kernel)


@functools.cache
def type_name(dtype: DType) -> str:
    """What the sources call a dtype."""
    return str(dtype.name)


def steps_of(array: Array) -> list[int]:
    """Strides in elements, and 0 along an axis of length 1, whose stride may be anything."""
    size = array.itemsize
    return [
        stride // size if length > 1 else 0
        for length, stride in zip(array.shape, array.strides, strict=True)
    ]


def is_transposed(array: Array) -> bool:
    """Whether the second last axis lies closer together in memory than the last."""
    *_, outer, inner = map(abs, steps_of(array))
    return 0 < outer < inner or not inner


def blocks_for(count: int, per_block: int) -> int:
    return -(-count // per_block)


def division_magic(divisor: int) -> tuple[int, int]:
    """For `divided` in ``walk.cuh``: exact for numbers below 2³¹. Larger ones do not use it."""
    shift = (divisor - 1).bit_length()
    return blocks_for(1 << 31 + shift, divisor), shift


def capped_grid(blocks: int) -> tuple[int]:
    """The grid of a kernel whose blocks step on through whatever one launch cannot cover."""
    return (min(blocks, MOST_BLOCKS_X),)
