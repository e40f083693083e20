"""The focal loss. The twin of ``focal_loss.cu``, which has the formulas."""

import functools
from typing import NamedTuple

import numpy as np

from cuvision._core.allocation import CACHE_LINE
from cuvision._core.dtypes import Array
from cuvision._cpu.channel_vectors import load_partial, store_partial
from cuvision._cpu.jit import DenseOutput, Input, inline, kernel
from cuvision._cpu.simd.math import decay, exp, log, log1p_of_fraction
from cuvision._cpu.simd.memory import (
    load,
    load_scalar,
    local_array,
    prefetch,
    store,
    zero_of,
)
from cuvision._cpu.simd.vectors import Vector, fma, lane_sum, magnitude, minimum, splat, where
from cuvision._cpu.threads import parallel_for
from cuvision._ops.losses.cpu.sums import TILE, run_tiles
from cuvision._ops.losses.params import Focal

_LANES = 32  # several vectors at once hide the latency of the exponential and the logarithm
_PADDED_TILE = TILE + _LANES  # a whole vector may be stored at any element of a tile
_COST_PER_ELEMENT = 1.0  # nanoseconds


def focal_loss(inputs: Array, targets: Array, focal: Focal, out: Array) -> None:
    """From two arrays of three axes, fill the flat `out` with the losses, or with their sum."""
    work = functools.partial(_losses, inputs, targets, focal)
    run_tiles(work, inputs.size, _COST_PER_ELEMENT, out)


def focal_loss_backward(
    grads: Array, inputs: Array, targets: Array, focal: Focal, out: Array
) -> None:
    work = functools.partial(_gradients, grads, inputs, targets, focal, out)
    parallel_for(work, 0, -(-out.size // TILE), out.size * _COST_PER_ELEMENT)


class _Terms(NamedTuple):
    false_positive: Vector  # p (1 - t)
    false_negative: Vector  # (1 - p) t
    spread: Vector  # p (1 - p)
    entropy: Vector
    weight: Vector  # alpha_t (1 - p_t)^gamma


@inline
def _terms(logit: Vector, target: Vector, focal: Focal) -> _Terms:
    size, is_positive, rest = magnitude(logit), logit >= 0, 1 - target
    odds = decay(logit)
    larger = 1 / (1 + odds)
    smaller = odds * larger
    false_positive = where(is_positive, larger, smaller) * rest
    false_negative = where(is_positive, smaller, larger) * target
    opposed = where(is_positive, rest, target)
    entropy = log1p_of_fraction(odds) + where(opposed == 0, 0, size * opposed)
    miss = false_positive + false_negative
    weight = fma(target, focal.positive_weight, rest * focal.negative_weight)
    if focal.gamma == 2:
        weight = weight * (miss * miss)
    elif focal.gamma:
        power = exp(log(magnitude(miss)) * focal.gamma)
        weight = weight * where(miss < 0, power * focal.sign_of_negative, power)
    return _Terms(false_positive, false_negative, larger * smaller, entropy, weight)


@inline
def _read_tile(array: Array, first: int, count: int, tile: Array) -> None:
    """Copy `count` elements, from the one at row-major position `first`, to the start of `tile`."""
    (rows, columns), step = array.shape[1:], array.strides[2]
    rest, column = divmod(first, columns)
    image, row = divmod(rest, rows)
    done = 0
    while done < count:
        length = minimum(columns - column, count - done)
        at = image * array.strides[0] + row * array.strides[1] + column * step
        if step == array.itemsize:
            for part in range(0, length, _LANES):
                vector = load_partial(array, at + part * step, length - part, _LANES)
                store(tile, (done + part,), vector)
        elif step == 0:
            for part in range(0, length, _LANES):
                store(tile, (done + part,), splat(load_scalar(array, at), _LANES))
        else:
            for part in range(length):
                store(tile, (done + part,), load_scalar(array, at + part * step))
        done, column, row = done + length, 0, row + 1
        if row == rows:
            image, row = image + 1, 0


@inline
def _prefetch_next(array: Array, element: int) -> None:
    """Fetch the next tile while this one is computed. It helps only if the array is dense."""
    for line in range(0, _LANES * array.itemsize, CACHE_LINE):
        prefetch(array, (element + TILE) * array.strides[2] + line)


@inline
def _pad(logits: Array, targets: Array, count: int) -> None:
    """Fill up the last vector with elements whose loss is 0."""
    zeros = splat(zero_of(logits), _LANES)
    store(logits, (count,), zeros - np.inf)
    store(targets, (count,), zeros)


@kernel
def _losses(
    inputs: Input,
    targets: Input,
    focal: Focal,
    losses: DenseOutput,
    sums: DenseOutput,
    start: int,
    stop: int,
) -> None:
    logits = local_array(zero_of(inputs), (_PADDED_TILE,))
    labels = local_array(zero_of(inputs), (_PADDED_TILE,))
    for tile in range(start, stop):
        first, count = tile * TILE, minimum(inputs.size - tile * TILE, TILE)
        _read_tile(inputs, first, count, logits)
        _read_tile(targets, first, count, labels)
        _pad(logits, labels, count)
        total = splat(zero_of(inputs), _LANES)
        for at in range(0, count, _LANES):
            _prefetch_next(inputs, first + at)
            _prefetch_next(targets, first + at)
            terms = _terms(load(logits, (at,), _LANES), load(labels, (at,), _LANES), focal)
            loss = terms.weight * terms.entropy
            total = fma(loss, focal.scale, total)
            if len(losses):
                store_partial(losses, (first + at,), count - at, loss, _LANES)
        if len(sums):
            store(sums, (tile,), lane_sum(total))


@kernel
def _gradients(
    grads: Input,
    inputs: Input,
    targets: Input,
    focal: Focal,
    out: DenseOutput,
    start: int,
    stop: int,
) -> None:
    logits = local_array(zero_of(inputs), (_PADDED_TILE,))
    labels = local_array(zero_of(inputs), (_PADDED_TILE,))
    weights = local_array(zero_of(inputs), (_PADDED_TILE,))
    for tile in range(start, stop):
        first, count = tile * TILE, minimum(inputs.size - tile * TILE, TILE)
        _read_tile(grads, first, count, weights)
        _read_tile(inputs, first, count, logits)
        _read_tile(targets, first, count, labels)
        _pad(logits, labels, count)
        for at in range(0, count, _LANES):
            _prefetch_next(inputs, first + at)
            _prefetch_next(targets, first + at)
            target = load(labels, (at,), _LANES)
            terms = _terms(load(logits, (at,), _LANES), target, focal)
            miss = terms.false_positive + terms.false_negative
            pull = terms.spread / miss * (1 - 2 * target) * terms.entropy * focal.gamma
            slope = terms.false_positive - terms.false_negative + where(terms.spread == 0, 0, pull)
            gradient = terms.weight * slope * (load(weights, (at,), _LANES) * focal.scale)
            store_partial(out, (first + at,), count - at, gradient, _LANES)
