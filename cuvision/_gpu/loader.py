"""Compiling and launching kernels."""

import functools
from collections.abc import Iterable
from typing import Any

import cupy

from cuvision._core.compile_notice import announce_if_slow
from cuvision._core.dispatch.placeholders import Placeholder, Variable, derived
from cuvision._core.dispatch.strides import Axes
from cuvision._core.dtypes import Array, DType
from cuvision._gpu.signatures import Declarations
from cuvision._gpu.sources import compiler_flags, read_source

MAX_BLOCKS_YZ = 65_535
# ROCm counts a launch's threads along x in 32 bits. This allows for blocks of 256.
MAX_BLOCKS_X = 2**24 - 1


class Kernel:
    """One variant of a kernel in ``<source>.cu``. Calling it adds a launch to its arrays' plan.

    `name` is needed only if the kernel's name differs from its file's.
    """

    def __init__(self, source: str, name: str = "", /, **options: str | int) -> None:
        code, name = read_source(source), name or source.rpartition("/")[2]
        self._kernel = cupy.RawKernel(code, name, compiler_flags(options, cupy.cuda.runtime.is_hip))
        announce_if_slow(self._kernel.compile)
        self._converters = Declarations(code, options).converters(name)

    def __call__(
        self, grid: Axes, block: Axes, *arguments: Any, also_reads: Iterable[Placeholder] = ()
    ) -> None:
        """`also_reads` are arrays that the kernel reaches through addresses stored in a record."""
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


def element_strides(array: Array) -> list[int]:
    """Strides in elements, and 0 along an axis of length 1, whose stride may be anything."""
    size = array.itemsize
    return [
        stride // size if length > 1 else 0
        for length, stride in zip(array.shape, array.strides, strict=True)
    ]


def is_transposed(array: Array) -> bool:
    """Whether the second last axis has a smaller step than the last, or the last's step is 0."""
    *_, outer, inner = map(abs, element_strides(array))
    return 0 < outer < inner or not inner


def ceil_div(count: int, per_block: int) -> int:
    return -(-count // per_block)


def division_magic(divisor: int) -> tuple[int, int]:
    """The (multiplier, shift) of `fast_divide` in ``fast_division.cuh``.

    They are exact for dividends below 2³¹. Larger dividends take a plain 64-bit division.
    """
    shift = (divisor - 1).bit_length()
    return ceil_div(1 << 31 + shift, divisor), shift


def capped_grid(blocks: int) -> tuple[int]:
    """The grid of a kernel with a grid-stride loop, which covers any blocks beyond the limit."""
    return (min(blocks, MAX_BLOCKS_X),)
