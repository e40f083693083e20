"""Arrays that have only a shape and a dtype, which shape functions take and give."""

import math
from typing import Any

from cuvision._core.dispatch import strides as views
from cuvision._core.dtypes import DType


class ArraySpec:
    """A shape and a dtype, with the view methods that checks use.

    A length that depends on the data is None.
    """

    __slots__ = ("dtype", "shape")

    def __init__(self, shape: tuple[Any, ...], dtype: DType) -> None:
        self.shape, self.dtype = shape, dtype

    @classmethod
    def of(cls, array: Any) -> "ArraySpec":
        return cls(tuple(array.shape), array.dtype)

    def __repr__(self) -> str:
        return f"ArraySpec({self.shape}, {self.dtype})"

    def __len__(self) -> int:
        return int(self.shape[0])

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        size: int = math.prod(self.shape)  # `int` would fix a symbolic size to one value
        return size

    def __getitem__(self, index: Any) -> "ArraySpec":
        return ArraySpec(views.indexed(self.shape, (0,) * self.ndim, index)[0], self.dtype)

    def transpose(self, *axes: int) -> "ArraySpec":
        return ArraySpec(tuple(self.shape[axis] for axis in axes), self.dtype)

    def reshape(self, *shape: int) -> "ArraySpec":
        return ArraySpec(views.with_unknown_length(shape, self.size), self.dtype)
