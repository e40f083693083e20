"""The values that sampling takes for each channel: `fill`, `scale` and `offset`."""

import functools
from typing import Any, NamedTuple

import numpy as np

from cuvision._core.arrays import take_parameter
from cuvision._core.checks import check_number, rounded
from cuvision._core.devices import converted
from cuvision._core.dispatch.placeholders import Placeholder, Variable, derived
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import FLOAT64, Array, DType
from cuvision._core.interop.view import is_array
from cuvision._ops.sampling.modes import ZEROS

FILL, SCALE, OFFSET = range(3)


class PixelTransform(NamedTuple):
    """A result is ``sample * scale + offset``, where pixels outside the image are `fill`.

    Each field is a float, or a [1] or [C] array of the compute type, on the host or on the images'
    device. In a GPU call, fields on the host may be `Variable`s.
    """

    fill: float | Array = 0.0
    scale: float | Array = 1.0
    offset: float | Array = -0.0  # adding it changes nothing, not even the sign of a zero

    def under(self, padding: int) -> "PixelTransform":
        """This transform, with no fill unless the padding is "zeros"."""
        return self if padding == ZEROS or self is IDENTITY else self._replace(fill=0.0)


IDENTITY = PixelTransform()


def take_pixel_transform(
    op: str, images: Array, dtype: DType, fill: Any, scale: Any = None, offset: Any = None
) -> PixelTransform:
    """Check the terms, and round them to the compute type `dtype`.

    The defaults give `IDENTITY` itself, which callers test with `is`.
    """
    if type(fill) is int and fill == 0 and scale is None and offset is None:
        return IDENTITY
    return PixelTransform(
        take_term(op, "fill", fill, images, dtype),
        1.0 if scale is None else take_term(op, "scale", scale, images, dtype),
        0.0 if offset is None else take_term(op, "offset", offset, images, dtype),
    )


def take_term(op: str, name: str, value: Any, images: Array, dtype: DType | None) -> float | Array:
    """A number, or a [1] or [C] array. It is rounded to `dtype`, if that is given."""
    channels = images.shape[1]
    if type(value) is Variable:
        is_number = type(value.example) is float
    else:
        is_number = not (
            is_array(value) or isinstance(value, list | tuple | Placeholder | ArraySpec)
        )
    if is_number:
        return derived(_take_number, op, name, value, FLOAT64 if dtype is None else dtype)
    values = take_parameter(op, name, value, "input", images)
    if values.shape not in ((), (1,), (channels,)):
        remedy = f"; pass {name}.ravel()" if values.size == channels else ""
        raise ValueError(
            f"{op}: {name} must be a number, or one for each of the {channels} channels, "
            f"got shape {values.shape}{remedy}"
        )
    return converted(values.reshape(-1), values.dtype if dtype is None else dtype)


def _take_number(op: str, name: str, value: Any, compute_dtype: DType) -> float:
    return rounded(check_number(op, name, value), compute_dtype)


def host_table(transform: PixelTransform, channels: int, compute_dtype: DType) -> Array:
    """[3, channels] with rows FILL, SCALE and OFFSET. The transform must be on the host."""
    return (
        _identity_table(channels, compute_dtype)
        if transform is IDENTITY
        else _new_table(transform, channels, compute_dtype)
    )


def _new_table(transform: PixelTransform, channels: int, compute_dtype: DType) -> Array:
    table = np.empty((len(transform), channels), compute_dtype)
    table[FILL], table[SCALE], table[OFFSET] = transform
    return table


@functools.lru_cache(maxsize=8)
def _identity_table(channels: int, compute_dtype: DType) -> Array:
    return _new_table(IDENTITY, channels, compute_dtype)
