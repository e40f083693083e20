"""Average pooling."""

from collections.abc import Sequence
from typing import Any

from cuvision._core.backward import backward_of
from cuvision._core.checks import check_flag, check_integer
from cuvision._core.dispatch.entries import by_rank, samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.windows import Window
from cuvision._ops.pooling import shared
from cuvision._ops.pooling.params import Divisor
from cuvision.typing import Array, ArrayLike, Layout


@operation("input", differentiable=("input",), shape_only=("input",), batching=by_rank("input", 4))
def avg_pool2d(
    input: ArrayLike,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    layout: Layout | None = None,
) -> Array:
    """The mean of each window.

    Parameters
    ----------
    input : [N, C, H, W] or [C, H, W] array
        float16, bfloat16, float32 or float64, with any strides.
    kernel_size : int or (rows, columns)
    stride : int or (rows, columns), optional
        The default is `kernel_size`.
    padding : int or (rows, columns)
        The zeros added on each side: at most half the window.
    ceil_mode : bool
        Round the result's size up. A last, partial window is kept unless it starts in the padding.
    count_include_pad : bool
        Whether the padding counts towards the divisor. Taps past the padding never count.
    divisor_override : int, optional
        Divide every sum by this instead.
    layout : {"NCHW", "NHWC"}, optional
        Of `input` and the result.

    Returns
    -------
    [N, C, rows, columns] array
        Of `input`'s dtype. Sums are float32, or float64 for float64 `input`.

    Examples
    --------
    >>> import numpy as np; from cuvision import nn
    >>> nn.avg_pool2d(np.float32([[[1, 5, 2], [3, 3, 7]]]), 2, ceil_mode=True)
    array([[[3. , 4.5]]], dtype=float32)
    """
    op = "avg_pool2d"
    checked = _check(
        op,
        input,
        kernel_size,
        stride,
        padding,
        ceil_mode,
        count_include_pad,
        divisor_override,
        layout,
    )
    return shared.forward(*checked)


@backward_of(avg_pool2d)
def avg_pool2d_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    *,
    layout: Layout | None = None,
    deterministic: bool = False,
) -> Array:
    """The gradient of `avg_pool2d`'s input.

    Parameters
    ----------
    grad_output : array
        The gradient of the result, in any real dtype.
    input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor_override, layout
        As they were given to `avg_pool2d`. Nothing is read from `input`.
    deterministic : bool
        Changes nothing: every run gives the same bits.

    Returns
    -------
    array
        Of `input`'s shape and dtype.

    Examples
    --------
    >>> import numpy as np; from cuvision import nn
    >>> nn.avg_pool2d_backward([[[2, 4]]], np.zeros((1, 1, 3)), (1, 2), 1)
    array([[[1., 3., 2.]]])
    """
    op, arrays = "avg_pool2d_backward", {"input": input, "grad_output": grad_output}
    call = shared.check_call(op, arrays, kernel_size, stride, padding, 1, ceil_mode, layout)
    divisor = _check_divisor(op, call.window, count_include_pad, divisor_override)
    return shared.backward(op, call, divisor, deterministic)


@shape_function(avg_pool2d)
def _check(
    op: str, input: Any, kernel_size: Any, stride: Any, padding: Any, ceil_mode: Any,
    count_include_pad: Any, divisor_override: Any, layout: Any,
) -> tuple[Any, shared.PoolingCall, Divisor | None]:  # fmt: skip
    call = shared.check_call(
        op, {"input": input}, kernel_size, stride, padding, 1, ceil_mode, layout
    )
    return call.result, call, _check_divisor(op, call.window, count_include_pad, divisor_override)


def _check_divisor(op: str, window: Window, count_include_pad: Any, override: Any) -> Divisor:
    counts_padding = check_flag(op, "count_include_pad", count_include_pad)
    fixed = 0
    if override is not None:
        fixed = check_integer(op, "divisor_override", override, -(2**31), 2**31 - 1)
        if not fixed:
            raise ValueError(f"{op}: divisor_override must not be 0; pass None for the count")
    return Divisor(counts_padding * window.top, counts_padding * window.left, fixed)


samples_of(avg_pool2d)(shared.pooling_samples)
