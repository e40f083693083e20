"""Compiling and launching kernels."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import cupy

from cuvision._core.dtypes import Array, DType
from cuvision._gpu.parameters import Declarations
from cuvision._gpu.sources import compiler_flags, read_source

MOST_BLOCKS_YZ = 65_535
# ROCm counts a launch's threads along x in 32 bits. This allows for blocks of 256.
MOST_BLOCKS_X = 2**24 - 1


# Takes a kernel's pointer arguments, in order, and launches it. The rest are settled.
Launch: TypeAlias = Callable[..., None]


class Kernel:
    """One variant of a kernel in ``<source>.cu``.

    It runs on the current device and stream, so launch it inside ``with array.device``.
    """

    def __init__(self, source: str, name: str, **options: str | int) -> None:
        code = read_source(source)
        self._kernel = cupy.RawKernel(code, name, compiler_flags(options, cupy.cuda.runtime.is_hip))
        self._converters, self._pointers = Declarations(code, options).parameters(name)

    def __call__(self, grid: tuple[int, ...], block: tuple[int, ...], *arguments: Any) -> None:
        self._kernel(grid, block, tuple(self._typed(grid, arguments)))

    def bind(self, grid: tuple[int, ...], block: tuple[int, ...], *arguments: Any) -> Launch:
        """A call for later. Its arrays are checked and not kept, and may be None for now."""
        kernel, pointers, typed = self._kernel, self._pointers, self._typed(grid, arguments)
        for place in pointers:
            typed[place] = None

        def launch(*arrays: Any) -> None:
            filled = typed.copy()
            for place, array in zip(pointers, arrays, strict=True):
                filled[place] = array
            kernel(grid, block, tuple(filled))

        return launch

    def _typed(self, grid: tuple[int, ...], arguments: tuple[Any, ...]) -> list[Any]:
        assert all(grid), "CuPy would run an empty grid as one block"
        return [convert(value) for convert, value in zip(self._converters, arguments, strict=True)]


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


def capped_grid(blocks: int) -> tuple[int]:
    """The grid of a kernel whose blocks step on through whatever one launch cannot cover."""
    return (min(blocks, MOST_BLOCKS_X),)
