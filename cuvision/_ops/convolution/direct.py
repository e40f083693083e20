"""The "direct" algorithm: each window is summed straight from the images, with no im2col."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from cuvision._core.devices import backend_for
from cuvision._core.dtypes import Array
from cuvision._core.image_blocks import ALL, Block
from cuvision._core.staging import clear
from cuvision._core.windows import Window
from cuvision._ops.convolution import gemm
from cuvision._ops.convolution.params import Convolution


class _Phase(NamedTuple):
    """Along one axis, input pixels that lie whole strides apart, and the taps that read them."""

    pixels: slice
    taps: slice  # of the flipped filter
    dilation: int
    before: int  # the top or left padding of the result's gradient


def forward(convolution: Convolution, bias: Array | None, out: Array) -> None:
    backend = backend_for(out, "convolution.direct")
    backend.conv2d_direct(convolution, bias, out, multiplies_padding=convolution.has_padding)


def input_gradient(convolution: Convolution, grads: Array, out: Array) -> None:
    """Convolve `grads` at stride 1, once for each phase of the stride.

    Unlike a convolution of `grads` with zeros inserted, this multiplies no tap by an inserted zero.
    """
    if convolution.is_depthwise and _needs_gemm(convolution.weight):
        gemm.input_gradient(convolution, grads, out)
        return
    window = convolution.window
    filters = reversed_filters(convolution)
    rows, columns = (list(_phases(window, axis, out.shape[2 + axis])) for axis in range(2))
    if len(rows) * len(columns) < math.prod(map(min, window.strides, out.shape[2:])):
        clear(out)
    for row, column in itertools.product(rows, columns):
        weight, target = filters[..., row.taps, column.taps], out[..., row.pixels, column.pixels]
        phase_window = Window._make(
            (*weight.shape[2:], 1, 1, row.dilation, column.dilation, row.before, column.before)
        )
        # The padding around `grads` stands for no result, so it is skipped, not multiplied.
        transposed = Convolution(grads, weight, phase_window, target.shape[2:])
        backend_for(out, "convolution.direct").conv2d_direct(
            transposed, None, target, multiplies_padding=False
        )


def weight_gradient(convolution: Convolution, grads: Array, out: Array) -> None:
    if _needs_gemm(grads, _borders(convolution)):
        gemm.weight_gradient(convolution, grads, out)
    else:
        backend_for(out, "convolution.direct_weight").conv2d_direct_weight(convolution, grads, out)


def _borders(convolution: Convolution) -> list[Block]:
    """The parts of the result whose windows reach into the padding."""
    (rows, columns), whole = convolution.interior, Block(ALL, ALL, ALL, ALL)
    return [
        whole._replace(rows=slice(rows.start)),
        whole._replace(rows=slice(rows.stop, None)),
        whole._replace(columns=slice(columns.start)),
        whole._replace(columns=slice(columns.stop, None)),
    ]


def _needs_gemm(factors: Array, parts: Sequence[Block | slice] = (ALL,)) -> bool:
    """Whether `factors` are on the CPU, and their `parts` hold a NaN or an infinity.

    For a gradient, some CPU kernels skip a tap in the padding and others multiply it by zero. The
    two agree only if the other factor is finite.
    """
    is_on_cpu = type(factors) is np.ndarray
    return is_on_cpu and not all(np.isfinite(factors[part]).all() for part in parts)


def reversed_filters(convolution: Convolution) -> Array:
    """The filters of the transposed convolution: flipped, and shaped [C, O / groups, kh, kw]."""
    weight, groups = convolution.weight, convolution.groups
    grouped = weight.reshape(groups, -1, *weight.shape[1:]).swapaxes(1, 2)
    return grouped.reshape(-1, *grouped.shape[2:])[..., ::-1, ::-1]


def _phases(window: Window, axis: int, length: int) -> Iterator[_Phase]:
    """The phases of an input axis of `length` pixels. Phases that no tap reads are left out."""
    taps, stride, dilation, before = window[axis::2]
    common = math.gcd(stride, dilation)
    period = stride // common
    for tap in range(min(taps, period)):
        # This tap joins the result's pixel r to the input's pixel (r + shift) * stride + first.
        shift, first = divmod((taps - 1 - tap) * dilation - before, stride)
        if first < length:
            pixels, met_taps = slice(first, None, stride), slice(tap, None, period)
            yield _Phase(pixels, met_taps, dilation // common, shift)
