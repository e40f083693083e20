"""The values that sampling takes for each channel: `fill`, `scale` and `offset`."""

import functools
from typing import Any, NamedTuple

import numpy as np

from cuvision._core.arrays import take_parameter
from cuvision._core.checks import check_number, rounded
from cuvision._core.devices import converted
from cuvision._core.dtypes import Array, DType, compute_dtype
from cuvision._core.interchange import is_array
from cuvision._core.placeholders import Placeholder, Variable, derived
from cuvision._core.sampling import ZEROS, Sampling

FILL, SCALE, OFFSET = range(3)


class Tones(NamedTuple):
    """Each is a float, or a [1] or [C] array of the compute type: on the host, or with the data.

    Beside GPU data, those on the host may be `Variable`s.
    """

    fill: float | Array = 0.0
    scale: float | Array = 1.0
    offset: float | Array = 0.0


PLAIN = Tones()


def take_tones(
    op: str, images: Array, sampling: Sampling, fill: Any, scale: Any = None, offset: Any = None
) -> Tones:
    """`PLAIN` itself for the defaults. Only "zeros" padding has a fill."""
    if type(fill) is int and fill == 0 and scale is None and offset is None:
        return PLAIN
    fill = _take_tone(op, "fill", fill, images)
    return Tones(
        fill if sampling.padding == ZEROS else 0.0,
        1.0 if scale is None else _take_tone(op, "scale", scale, images),
        0.0 if offset is None else _take_tone(op, "offset", offset, images),
    )


def _take_tone(op: str, name: str, value: Any, images: Array) -> float | Array:
    real, channels = compute_dtype(images.dtype), images.shape[1]
    if type(value) is Variable:
        is_number = type(value.example) is float
    else:
        is_number = not (is_array(value) or isinstance(value, list | tuple | Placeholder))
    if is_number:
        return derived(_take_number, op, name, value, real)
    values = take_parameter(op, name, value, "input", images)
    if values.shape not in ((), (1,), (channels,)):
        remedy = f"; pass {name}.ravel()" if values.size == channels else ""
        raise ValueError(
            f"{op}: {name} must be a number, or one for each of the {channels} channels, "
            f"got shape {values.shape}{remedy}"
        )
    return converted(values.reshape(-1), real)


def _take_number(op: str, name: str, value: Any, real: DType) -> float:
    return rounded(check_number(op, name, value), real)


def host_table(tones: Tones, channels: int, real: DType) -> Array:
    """[3, channels], from tones that are all on the host."""
    return _plain_table(channels, real) if tones is PLAIN else _new_table(tones, channels, real)


def _new_table(tones: Tones, channels: int, real: DType) -> Array:
    table = np.empty((len(tones), channels), real)
    table[FILL], table[SCALE], table[OFFSET] = tones
    return table


@functools.lru_cache(maxsize=8)
def _plain_table(channels: int, real: DType) -> Array:
    return _new_table(PLAIN, channels, real)
