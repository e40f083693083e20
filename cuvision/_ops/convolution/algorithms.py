"""Which algorithms support a convolution, and which one "auto" takes."""

from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal

import numpy as np

from cuvision._core.checks import check_choice, check_integer
from cuvision._core.dispatch.entries import shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._ops.convolution import direct, gemm, winograd
from cuvision._ops.convolution.params import Convolution, check_convolution, take_operands
from cuvision.typing import ArrayLike, Layout

# Each module has forward, input_gradient and weight_gradient.
_ALGORITHMS = {"direct": direct, "gemm": gemm, "winograd": winograd}
_CHOICES = {"auto": None, **_ALGORITHMS}

# Where the algorithms cross over on a CPU with AVX2.
_SMALL_GROUP = 16  # channels in one group
_MIN_DIRECT_PIXELS = 64  # in the result; fewer do not repay the cost of arranging the filters
_MIN_WEIGHT_INPUTS = 6  # fewer leave most registers of the weight gradient's kernel idle


class UnsupportedAlgorithm(ValueError):
    """The requested algorithm does not support the convolution. The message names those that do.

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
        The valid values of `conv2d`'s `algo`, and of the backward's `algo_input` and `algo_weight`.

    Examples
    --------
    >>> import numpy as np; from cuvision import nn
    >>> nn.conv2d_algorithms(np.ones((3, 8, 8)), np.ones((4, 3, 1, 1))).weight
    ('direct', 'gemm')
    """

    forward: tuple[str, ...]
    input: tuple[str, ...]
    weight: tuple[str, ...]


@operation("input", "weight", gives_indices=True, gives_arrays=False)
def conv2d_algorithms(
    input: ArrayLike,
    weight: ArrayLike,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal["same", "valid"] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    layout: Layout | None = None,
) -> Conv2dAlgorithms:
    """The algorithms that can be forced on a convolution and on its gradients.

    - "direct" reads each window in place. It suits depthwise filters and few channels.
    - "gemm" copies the windows into a buffer, and multiplies that by the filters with BLAS.
    - "winograd" does a quarter of those multiplications, for 3×3 filters with a stride and a
      dilation of 1. Its rounding errors are about three times as large, and scale with the largest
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
    return _check(op, input, weight, stride, padding, dilation, groups, layout)[0]


@shape_function(conv2d_algorithms)
def _check(
    op: str, input: Any, weight: Any, stride: Any, padding: Any, dilation: Any, groups: Any,
    layout: Any,
) -> tuple[Conv2dAlgorithms]:  # fmt: skip
    arrays = take_operands(op, input=input, weight=weight)
    groups = check_integer(op, "groups", groups, 1)
    convolution, _, _ = check_convolution(op, arrays, stride, padding, dilation, groups, layout)
    names = _supported(convolution)
    return (Conv2dAlgorithms(names, names, names),)


def _supported(convolution: Convolution) -> tuple[str, ...]:
    has_winograd = winograd.supports(convolution.window)
    return tuple(name for name in _ALGORITHMS if has_winograd or name != "winograd")


def choose_algorithm(op: str, argument: str, name: Any, convolution: Convolution) -> ModuleType:
    algorithm = check_choice(op, argument, name, _CHOICES)
    if algorithm is None:
        if convolution.is_empty:
            return gemm
        return _best_for(convolution, argument)
    if name not in _supported(convolution):
        window = convolution.window
        raise UnsupportedAlgorithm(
            f"{op}: {argument}={name!r} needs a 3×3 weight with a stride and a dilation of 1, got "
            f"{window.rows}×{window.columns}, stride {window.strides} and dilation {window[4:6]}; "
            f"use {' or '.join(map(repr, _supported(convolution)))}"
        )
    return algorithm


def _best_for(convolution: Convolution, argument: str) -> ModuleType:
    """The algorithm for "auto".

    It is never Winograd, where a large pixel can spoil results whose windows do not contain it.
    """
    _, weight, window, _ = convolution
    channels = weight.shape[1], len(weight) // convolution.groups
    if convolution.is_depthwise or (convolution.groups > 1 and max(channels) <= _SMALL_GROUP):
        return direct
    if argument == "algo_weight" and (window.taps == 1 or channels[0] < _MIN_WEIGHT_INPUTS):
        return gemm
    return direct if suits_direct_kernel(convolution) else gemm


def suits_direct_kernel(convolution: Convolution) -> bool:
    """Whether the arrays are on the CPU, and its direct kernel would be as fast as BLAS.

    At equal speed it is the better choice: BLAS's threads spin, and slow the ops that follow.
    """
    images, _, _, (rows, columns) = convolution
    return type(images) is np.ndarray and len(images) * rows * columns >= _MIN_DIRECT_PIXELS
