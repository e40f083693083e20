"""Odd shapes, dtypes, strides and values, from a seed."""

import random
from collections.abc import Callable
from dataclasses import dataclass

import ml_dtypes
import numpy as np

from tests.support.helpers import FLOATS, LAYOUTS, VIEWS, broadcast, in_layout

INTEGERS = [np.dtype(kind) for kind in ("i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8")]
_IMAGES = ("input", "offset", "mask", "grad_output")
_SPECIAL = [np.nan, np.inf, -np.inf, -0.0]


@dataclass
class Call:
    op: Callable
    arguments: dict
    # The arrays of the result, in order. A function in an array's place checks that array itself.
    expected: Callable[[], list]
    real: type = np.float32
    slack: float = 0  # for a reference that is itself inexact


@dataclass
class Either:
    """An expected array, and finite values that may stand for entries spoilt only at weight 0."""

    spoilt: np.ndarray
    unspoilt: np.ndarray


class Draws(random.Random):
    """Numbers are small multiples of a power of two, which every float type holds exactly.

    So a sample that lies on an edge does so in float32 and in the float64 reference alike.
    """

    def __new__(cls, *_):
        return super().__new__(cls)  # Python 3.10's takes no argument but a seed

    def __init__(self, seed, has_every_dtype, special_chance):
        super().__init__(seed)
        self.arrays = np.random.default_rng(self.getrandbits(64))
        self.floats = FLOATS if has_every_dtype else [np.dtype(np.float32)]
        self.integers = INTEGERS if has_every_dtype else []
        self.dtype = self.choice(self.floats)
        self.real = np.float64 if self.dtype == np.float64 else np.float32
        self.special_chance = special_chance  # that an array of data has NaNs or infinities
        self.has_special_data, self.has_repeats = False, self.flag(0.3)

    @staticmethod
    def rounding(stored, size, real, largest):
        """The error of a result that is summed in `real` and then rounded once to its own type."""
        own = 0 if stored.kind in "iub" else float(ml_dtypes.finfo(stored).eps) / 2
        return own * size + 64 * float(np.finfo(real).eps) * largest

    def flag(self, chance=0.5):
        return self.random() < chance

    def lengths(self, count, most=7):
        return tuple(self.choice([1, self.randint(1, most), most]) for _ in range(count))

    def channels(self):
        return self.choice([1, 2, 3, 4, 5, 8, 9, 16, 17, 32, 33, 40])

    def any_dtype(self):
        return self.choice([self.dtype, self.choice(self.floats + self.integers)])

    def whole_numbers(self, low, high, shape, endpoint=False):
        """In some draws they repeat along a few axes, so that `viewed` can broadcast them."""
        least = [1 if self.has_repeats and self.flag(0.4) else length for length in shape]
        values = self.arrays.integers(low, high, least, endpoint=endpoint)
        return np.broadcast_to(values, shape).copy()

    def data(self, *shape, dtype=None, may_be_special=True):
        values = self.whole_numbers(-64, 65, shape) / 64
        dtype = self.dtype if dtype is None else np.dtype(dtype)
        if dtype == np.uint8:
            return np.round(127 + 127 * values).astype(dtype)
        if may_be_special and self.flag(self.special_chance):
            values, self.has_special_data = self.with_special(values), True
        return values.astype(dtype)

    def numbers(self, *shape, low, high, step=1 / 4, dtype=None, special=0.25):
        """Odd multiples of `step`, or whole numbers if that is 1 or the dtype is of integers."""
        dtype = self.any_dtype() if dtype is None else dtype
        if dtype.kind in "iu":
            return self.whole_numbers(max(low, 0), high + 1, shape).astype(dtype)
        values = self.whole_numbers(low / step, high / step, shape, endpoint=step == 1)
        values = (values if step == 1 else values | 1) * float(step)
        return (self.with_special(values) if self.flag(special) else values).astype(dtype)

    def with_special(self, values):
        for _ in range(min(values.size, 2)):
            values.flat[self.randrange(values.size)] = self.choice(_SPECIAL)
        return values

    def viewed(self, value):
        """An equal array, or list of them, that may lie differently in memory."""
        if isinstance(value, list):
            return list(map(self.viewed, value))
        if not isinstance(value, np.ndarray) or not value.size:
            return value
        view = self.choice(list(VIEWS.values())) if self.flag() else np.asarray
        return broadcast(value, view) if self.has_repeats else view(value)

    def spoilt(self, value):
        """Something that is probably wrong in the place of `value`."""
        junk = [None, "x", -1, 0, 1.5, True, np.nan, -np.inf, 2**40, (), (1, 2, 3), [[]], {}, 1j]
        if not isinstance(value, np.ndarray) or self.flag(0.2):
            return self.choice(junk)
        axis = self.randrange(value.ndim)
        return self.choice(
            [
                value[None],
                value.reshape(-1),
                value.swapaxes(0, axis).copy(),
                value.take([], axis),
                np.delete(value, slice(1), axis),
                np.concatenate([value, value], axis),
                np.zeros((), value.dtype),
                np.zeros(value.shape, self.choice([bool, np.complex64, *self.integers])),
            ]
        )


def drawn_images(draw, *shape, may_be_uint8):
    return draw.data(
        *shape, dtype="u1" if may_be_uint8 and draw.integers and draw.flag(0.2) else None
    )


def call_on_images(op, images, arguments, expected, slack=0):
    real = np.float64 if images.dtype == np.float64 else np.float32
    return Call(op, arguments, expected, real, slack)


def result_options(draw):
    dtypes = [None, *draw.floats, *draw.integers[1:2]]
    return {"out_layout": draw.choice(LAYOUTS), "dtype": draw.choice([None, draw.choice(dtypes)])}


def layer_call(draw, module, name, arguments, expected, extras=None, slack=0):
    """`arguments` have their channels second, and `expected` gives a dictionary of such arrays."""
    layout = draw.choice(LAYOUTS)

    def laid_out(arrays):
        return {
            key: in_layout(value, layout) if key in _IMAGES and value is not None else value
            for key, value in arrays.items()
        }

    def results():
        return [value for key, value in laid_out(expected()).items() if arguments[key] is not None]

    given = laid_out(arguments) | {"layout": layout} | (extras or {})
    return Call(getattr(module, name), given, results, draw.real, slack)
