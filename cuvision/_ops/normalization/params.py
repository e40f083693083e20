"""The record and the constants that the backends of `batch_norm` share."""

from typing import NamedTuple

from cuvision._core.dtypes import Array

# The rows of a table of coefficients for each channel. A kernel computes
# (input - CENTRE) * SCALE + SHIFT, and for a gradient in training adds grad_output * GRAD_SCALE.
CENTRE, SCALE, SHIFT, GRAD_SCALE = range(4)


class Normalization(NamedTuple):
    """The arrays are [C], dense and in the compute type, or None."""

    running_mean: Array
    running_var: Array
    weight: Array
    bias: Array
    training: bool
    momentum: float
    eps: float
