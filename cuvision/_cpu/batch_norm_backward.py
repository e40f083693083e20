"""The gradients of batch normalisation."""

import numpy as np

from cuvision._core.dtypes import FLOAT64, Array
from cuvision._core.normalization import Normalization
from cuvision._cpu.batch_norm import apply, centres_of, statistics
from cuvision._cpu.channel_sums import flattening_of, moments


@np.errstate(all="ignore")
def batch_norm_backward(
    grads: Array, images: Array, normalization: Normalization, out: Array | None, needs_sums: bool
) -> Array:
    """Fill `out`, if there is one. With `needs_sums`, give the weight's and the bias's gradient."""
    channels, form = images.shape[1], flattening_of(images if out is None else out)
    values, grads = form.of(images, images.dtype), form.of(grads, grads.dtype)
    count, training = values.size // channels, normalization.training
    centres = centres_of(form, values, channels) if training else normalization.running_mean
    variance, of_weight, of_bias = normalization.running_var, None, None
    if needs_sums:
        sums = moments(form, values, centres.astype(FLOAT64), grads)
        of_bias, products = sums[2:]
    if training:
        mean, residue, variance = statistics(centres, sums / count, values)
        products = products - sums[0] / count * of_bias
    inverse = 1 / np.sqrt(variance.astype(FLOAT64) + normalization.eps)
    if needs_sums:
        of_weight = products * inverse
    if out is not None:
        scale = inverse if normalization.weight is None else inverse * normalization.weight
        flat, zeros = form.of(out, out.dtype), np.zeros(channels)
        if training:
            slope = -scale * inverse * of_weight / count
            shift = -scale * of_bias / count - residue * slope
            apply(form, values, grads, [mean, slope, shift, scale], flat)
        else:
            apply(form, grads, grads, [zeros, scale, zeros], flat)
    return of_weight, of_bias
