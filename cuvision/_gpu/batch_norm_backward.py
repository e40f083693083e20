"""The gradients of batch normalisation, from the forward's kernels."""

from cuvision._core.devices import new_array
from cuvision._core.dtypes import Array
from cuvision._core.normalization import Normalization
from cuvision._core.placeholders import derived
from cuvision._gpu.batch_norm import Settings, apply, centres_of, new_table, on_channels
from cuvision._gpu.channel_sums import partial_moments
from cuvision._gpu.items import in_one_dtype


def batch_norm_backward(
    grads: Array, images: Array, normalization: Normalization, out: Array | None, needs_sums: bool
) -> Array:
    """Fill `out`, if there is one. With `needs_sums`, give the weight's and the bias's gradient."""
    if needs_sums:
        images, grads = in_one_dtype(images, grads)
    centres, table = centres_of(images, normalization), new_table(images)
    partial = partial_moments(images, grads, centres) if needs_sums else None
    gradients = new_array(images, (2, images.shape[1]), table.dtype)
    on_channels(
        "prepare_backward", images, partial, centres, normalization.running_var,
        normalization.weight, derived(Settings, *normalization[4:]), table, gradients,
    )  # fmt: skip
    if out is not None:
        apply([images, grads] if normalization.training else [grads], table, out)
    return gradients
