"""Launches ``ms_deform_attn_backward_samples.cu``."""

from cuvision._core.attention import Attention
from cuvision._core.devices import new_result
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._gpu.attention import describe_heads, launch_on_heads, plan_value_access
from cuvision._gpu.loader import load_kernel


def ms_deform_attn_backward_samples(grads: Array, attention: Attention) -> tuple[Array, Array]:
    """Those of the locations and of the weights, in the compute type."""
    value, _, locations, weights = attention
    real, access = compute_dtype(value.dtype), plan_value_access(attention, grads)
    gradients = new_result(grads, locations.shape, real), new_result(grads, weights.shape, real)
    launch = load_kernel("ms_deform_attn_backward_samples", "sample_gradients", **access.options)
    launch_on_heads(
        launch, attention, access.lanes,
        value, describe_heads(value), grads, describe_heads(grads), *gradients,
    )  # fmt: skip
    return gradients
