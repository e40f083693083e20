"""The gradients of batch normalisation."""

import numpy as np

from cuvision._core.dtypes import Array
from cuvision._core.normalization import Normalization
from cuvision._cpu.batch_norm import apply, statistics
from cuvision._cpu.channel_sums import flattening_of, moments


@np.errstate(all="ignore")
def batch_norm_backward(
    grads: Array, images: Array, normalization: Normalization, out: Array | None, needs_sums: bool
) -> Array:
    """Fill `out`, if there is one. With `needs_sums`, give the weight's and the bias's gradient."""
    channels, form = images.shape[1], flattening_of(images if out is None else out)
    values, grads = form.of(images, images.dtype), form.of(grads, grads.dtype)
    mean, residue, variance = statistics(form, values, normalization, channels)
    inverse, zeros = 1 / np.sqrt(variance + normalization.eps), np.zeros(channels)
    of_weight = of_bias = None
    if needs_sums:
        of_bias, products = moments(form, grads, values, np.stack([zeros, mean]))
        of_weight = (products - residue * of_bias if normalization.training else products) * inverse
    if out is not None:
        scale = inverse if normalization.weight is None else inverse * normalization.weight
        flat, count = form.of(out, out.dtype), values.size // channels
        if normalization.training:
            slope = -scale * inverse * of_weight / count
            shift = -scale * of_bias / count - residue * slope
            apply(form, values, grads, [mean, slope, shift, scale], flat)
        else:
            apply(form, grads, grads, [zeros, scale, zeros], flat)
    return of_weight, of_bias
