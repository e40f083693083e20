"""Launches ``ms_deform_attn_backward_value.cu``."""

from cuvision._core.attention import Attention
from cuvision._core.dtypes import Array
from cuvision._gpu.attention import Heads, describe_heads, launch_on_heads
from cuvision._gpu.images import lanes_for, real_options
from cuvision._gpu.loader import load_kernel, steps_of
from cuvision._gpu.sums import Summing, summed


def ms_deform_attn_backward_value(grads: Array, attention: Attention, deterministic: bool) -> Array:
    """From [B, Q, heads, D] `grads`."""
    value, _, locations, weights = attention

    def add(like: Array, totals: Array, peaks: Array | None, summing: Summing) -> None:
        options = real_options(like, value.dtype, grads, locations, weights)
        launch = load_kernel(
            "ms_deform_attn_backward_value", "value_gradient", **options, EXACT=int(deterministic)
        )
        launch_on_heads(
            launch, attention, lanes_for(value.shape[3]), grads, describe_heads(grads),
            Heads._make((*steps_of(like), 0)), totals, peaks, summing,
        )  # fmt: skip

    terms = weights.shape[1] * attention.points  # a sample has one tap on a pixel, at most
    return summed(add, grads, value.shape, value.dtype, terms, deterministic)
