"""Launches ``ms_deform_attn.cu``."""

from cuvision._core.attention import Attention
from cuvision._core.dtypes import Array
from cuvision._gpu.attention import describe_heads, launch_on_heads, plan_value_access
from cuvision._gpu.loader import load_kernel


def ms_deform_attn(attention: Attention, out: Array) -> None:
    """Fill [B, Q, heads, D] `out`."""
    value, access = attention.value, plan_value_access(attention, out)
    launch = load_kernel("ms_deform_attn", "ms_deform_attn", **access.options)
    launch_on_heads(launch, attention, access.lanes, value, describe_heads(value), out)
