"""Which algorithms serve a convolution, and which one "auto" takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np

from cuvision._core.checks import check_choice, check_integer
from cuvision._core.convolutions import Convolution, check_convolution, take_operands
from cuvision._core.dtypes import Array
from cuvision._core.operation import operation
from cuvision._ops import conv2d_direct, conv2d_gemm, conv2d_winograd

# Each module has forward, input_gradient and weight_gradient.
_ALGORITHMS = {"direct": conv2d_direct, "gemm": conv2d_gemm, "winograd": conv2d_winograd}
_CHOICES = {"auto": None, **_ALGORITHMS}

# Where the algorithms cross over on a CPU with AVX2. Channels are those of one group.
_SMALL_GROUP = 16
_LEAST_DIRECT_COLUMNS = 16


class UnsupportedAlgorithm(ValueError):
    """The algorithm that a call forces does not serve its shapes. The message names those that do.

    Examples
    --------
    >>> import numpy as np; from cuvision import nn
    >>> try:
    ...     nn.conv2d(np.ones((1, 8, 8)), np.ones((1, 1, 5, 5)), algo="winograd")
    ... except nn.UnsupportedAlgorithm as error:
    ...     print(str(error).split("; ")[1])
    use 'direct' or 'gemm'
    """


@dataclass(frozen=True)
class Conv2dAlgorithms:
    """The result of `conv2d_algorithms`.

    Attributes
    ----------
    forward, input, weight : tuple of str
        What `conv2d` takes for `algo`, and `conv2d_backward` for `algo_input` and `algo_weight`.

    Examples
    --------
    >>> import numpy as np; from cuvision import nn
    >>> nn.conv2d_algorithms(np.ones((3, 8, 8)), np.ones((4, 3, 1, 1))).weight
    ('direct', 'gemm')
    """

    forward: tuple[str, ...]
    input: tuple[str, ...]
    weight: tuple[str, ...]


@operation("input", "weight")
def conv2d_algorithms(
    input: Array,
    weight: Array,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    layout: str | None = None,
) -> Conv2dAlgorithms:
    """The algorithms that can be forced on a convolution and on its gradients.

    - "direct" sums each window where it lies. It suits depthwise filters and few channels.
    - "gemm" copies the windows into a buffer, and multiplies that by the filters with BLAS.
    - "winograd" does a quarter of those multiplications, for 3×3 filters with a stride and a
      dilation of 1. Its rounding errors are about three times as large, and relative to the largest
      values in a tile of 6×6 pixels. A NaN or an infinity can spoil all 4×4 results of a tile.
      So "auto" never takes it.

    Parameters
    ----------
    input, weight, stride, padding, dilation, groups, layout
        As for `conv2d`. Nothing is read from the arrays.

    Returns
    -------
    Conv2dAlgorithms

    Examples
    --------
    >>> import numpy as np; from cuvision import nn
    >>> nn.conv2d_algorithms(np.ones((1, 3, 8, 8)), np.ones((4, 3, 3, 3))).forward
    ('direct', 'gemm', 'winograd')
    """
    op = "conv2d_algorithms"
    arrays = take_operands(op, input=input, weight=weight)
    groups = check_integer(op, "groups", groups, 1)
    convolution, _, _ = check_convolution(op, arrays, stride, padding, dilation, groups, layout)
    names = _serving(convolution)
    return Conv2dAlgorithms(names, names, names)


def _serving(convolution: Convolution) -> tuple[str, ...]:
    serves_all = conv2d_winograd.serves(convolution.window)
    return tuple(name for name in _ALGORITHMS if serves_all or name != "winograd")


def choose_algorithm(op: str, argument: str, name: Any, convolution: Convolution) -> ModuleType:
    algorithm = check_choice(op, argument, name, _CHOICES)
    if algorithm is None:
        if convolution.is_empty:
            return conv2d_gemm
        return _best_for(convolution, argument)
    if name not in _serving(convolution):
        window = convolution.window
        raise UnsupportedAlgorithm(
            f"{op}: {argument}={name!r} needs a 3×3 weight with a stride and a dilation of 1, got "
            f"{window.rows}×{window.columns}, stride {window.strides} and dilation {window[4:6]}; "
            f"use {' or '.join(map(repr, _serving(convolution)))}"
        )
    return algorithm


def _best_for(convolution: Convolution, argument: str) -> ModuleType:
    """Never Winograd, which lets a large pixel spoil results whose windows do not hold it."""
    _, weight, window, _ = convolution
    channels = weight.shape[1], len(weight) // convolution.groups
    if convolution.is_depthwise or (convolution.groups > 1 and max(channels) <= _SMALL_GROUP):
        return conv2d_direct
    is_direct = argument == "algo" and window.taps > 1 and suits_direct_kernel(convolution)
    return conv2d_direct if is_direct else conv2d_gemm


def suits_direct_kernel(convolution: Convolution) -> bool:
    """The CPU's multiplies as fast as BLAS, given pixels enough to repay arranging filters."""
    images, weight, _, (rows, columns) = convolution
    is_long = len(images) * rows * columns >= 8 * len(weight) // convolution.groups
    return type(images) is np.ndarray and columns >= _LEAST_DIRECT_COLUMNS and is_long
