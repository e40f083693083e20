"""The coefficients of each channel's multiply-add. An empty weight or bias stands for none."""

from typing import NamedTuple

from cuvision._core.dtypes import Array
from cuvision._cpu.jit import DenseInput, DenseOutput, inline, kernel
from cuvision._cpu.simd.memory import load_scalar, store, zero_of
from cuvision._cpu.simd.vectors import cast, maximum, square_root
from cuvision._ops.normalization.params import CENTRE, GRAD_SCALE, SCALE, SHIFT

# The rows of `moments`. The coefficients' kernels write results over the sums that they used.
OFFSETS, SQUARES, GRADS, PRODUCTS = range(4)
MEAN, VARIANCE, GRAD_BIAS, GRAD_WEIGHT = range(4)


class Batch(NamedTuple):
    """What the coefficients come from in training."""

    sums: DenseOutput  # [2 or 4, C] in float64
    centres: DenseInput  # that the sums are about, in float64
    weight: DenseInput
    channel_size: int
    eps: float


@kernel
def fill_running_coefficients(
    mean: DenseInput,
    variance: DenseInput,
    weight: DenseInput,
    bias: DenseInput,
    eps: float,
    table: DenseOutput,
) -> None:
    for channel in range(table.shape[1]):
        std = square_root(load_scalar(variance, (channel,)) + eps)
        store(table, (CENTRE, channel), load_scalar(mean, (channel,)))
        store(table, (SCALE, channel), _value_or(weight, channel, 1.0) / std)
        store(table, (SHIFT, channel), _value_or(bias, channel, 0.0))


@kernel
def fill_coefficients(batch: Batch, bias: DenseInput, table: DenseOutput) -> None:
    """Fill `table`, and `MEAN` and `VARIANCE` in the sums."""
    for channel in range(table.shape[1]):
        residue, _, scale = _standardise(batch, channel, table)
        store(table, (SCALE, channel), scale)
        store(table, (SHIFT, channel), _value_or(bias, channel, 0.0) - residue * scale)


@kernel
def fill_gradient_coefficients(batch: Batch, table: DenseOutput) -> None:
    for channel in range(table.shape[1]):
        gradient_coefficients(batch, channel, table)


@inline
def gradient_coefficients(batch: Batch, channel: int, table: Array) -> None:
    """Fill one channel of `table`, and of `GRAD_BIAS` and `GRAD_WEIGHT` in the sums."""
    sums, count = batch.sums, batch.channel_size
    offset = load_scalar(sums, (OFFSETS, channel)) / count  # before `MEAN` overwrites it
    grads = load_scalar(sums, (GRADS, channel))
    residue, inverse_std, scale = _standardise(batch, channel, table)
    grad_weight = (load_scalar(sums, (PRODUCTS, channel)) - offset * grads) * inverse_std
    slope = -scale * inverse_std * grad_weight / count
    store(sums, (GRAD_WEIGHT, channel), grad_weight)
    store(table, (SCALE, channel), slope)
    store(table, (SHIFT, channel), -scale * grads / count - residue * slope)
    store(table, (GRAD_SCALE, channel), scale)


@inline
def _standardise(batch: Batch, channel: int, table: Array) -> tuple[float, float, float]:
    """Write the channel's `CENTRE`, `MEAN` and `VARIANCE`. Return (residue, 1 / std, weight / std).

    The centre is the mean in the compute type, and the residue is what that rounding lost.
    """
    sums, centres, weight, count, eps = batch
    centre, offset = load_scalar(centres, (channel,)), load_scalar(sums, (OFFSETS, channel)) / count
    variance = maximum(0.0, load_scalar(sums, (SQUARES, channel)) / count - offset * offset)
    rounded, inverse_std = cast(centre + offset, zero_of(table)), 1 / square_root(variance + eps)
    store(table, (CENTRE, channel), rounded)
    store(sums, (MEAN, channel), centre + offset)
    store(sums, (VARIANCE, channel), variance)
    return centre - rounded + offset, inverse_std, inverse_std * _value_or(weight, channel, 1.0)


@inline
def _value_or(values: Array, channel: int, default: float) -> float:
    return cast(load_scalar(values, (channel,)), default) if len(values) else default
