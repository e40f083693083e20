"""What the backends of `batch_norm` are given."""

from typing import NamedTuple

from cuvision._core.dtypes import Array


class Normalization(NamedTuple):
    """The arrays are [C], dense and in the compute type, or None."""

    running_mean: Array
    running_var: Array
    weight: Array
    bias: Array
    training: bool
    momentum: float
    eps: float
