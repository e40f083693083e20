"""The "direct" algorithm: each window is summed where it lies."""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cuvision._core.convolutions import Convolution
from cuvision._core.devices import backend_for
from cuvision._core.dtypes import Array
from cuvision._core.staging import clear
from cuvision._core.windows import Window
from cuvision._ops import conv2d_gemm


class _Phase(NamedTuple):
    """Along one axis, the input's pixels that lie whole strides apart, and the taps they meet."""

    pixels: slice
    taps: slice  # of the flipped filter
    dilation: int
    before: int


def forward(convolution: Convolution, bias: Array | None, out: Array) -> None:
    has_padding = convolution.has_padding
    if has_padding and _needs_gemm(convolution.weight):
        conv2d_gemm.forward(convolution, bias, out)
    else:
        backend_for(out, "conv2d_direct")(convolution, bias, out, has_padding)


def input_gradient(convolution: Convolution, grads: Array, out: Array) -> None:
    """For each phase, a convolution of `grads` with no stride. So no tap is spent on a gap."""
    if _needs_gemm(convolution.weight):
        conv2d_gemm.input_gradient(convolution, grads, out)
        return
    window = convolution.window
    filters = reversed_filters(convolution)
    rows, columns = (list(_phases(window, axis, out.shape[2 + axis])) for axis in range(2))
    if len(rows) * len(columns) < math.prod(map(min, window.strides, out.shape[2:])):
        clear(out)
    for row, column in itertools.product(rows, columns):
        weight, own = filters[..., row.taps, column.taps], out[..., row.pixels, column.pixels]
        phase = Window._make(
            (*weight.shape[2:], 1, 1, row.dilation, column.dilation, row.before, column.before)
        )
        # Beyond the edge of `grads` there are no results, and so no terms.
        backward = Convolution(grads, weight, phase, own.shape[2:])
        backend_for(out, "conv2d_direct")(backward, None, own, multiplies_padding=False)


def weight_gradient(convolution: Convolution, grads: Array, out: Array) -> None:
    if convolution.has_padding and _needs_gemm(grads):
        conv2d_gemm.weight_gradient(convolution, grads, out)
    else:
        backend_for(out, "conv2d_direct_weight")(convolution, grads, out)


def _needs_gemm(factors: Array) -> bool:
    """The CPU's kernels skip taps beyond the edge, or multiply zeros there, as suits their layout.

    That is all the same unless `factors` hold a NaN or an infinity.
    """
    return type(factors) is np.ndarray and not np.isfinite(factors).all()


def reversed_filters(convolution: Convolution) -> Array:
    """[C, O / groups, kh, kw], flipped: the filters that lead from the result back to the input."""
    weight, groups = convolution.weight, convolution.groups
    grouped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    return grouped.reshape(-1, *grouped.shape[2:])[..., ::-1, ::-1]


def _phases(window: Window, axis: int, length: int) -> Iterator[_Phase]:
    """Those that meet a tap."""
    taps, stride, dilation, before = window[axis::2]
    common = math.gcd(stride, dilation)
    period = stride // common
    for tap in range(min(taps, period)):
        # This tap joins the result's pixel r to the input's pixel (r + lead) * stride + first.
        lead, first = divmod((taps - 1 - tap) * dilation - before, stride)
        if first < length:
            pixels, met = slice(first, None, stride), slice(tap, None, period)
            yield _Phase(pixels, met, dilation // common, lead)
