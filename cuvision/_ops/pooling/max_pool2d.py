"""Max pooling."""

from collections.abc import Sequence
from typing import Any

from cuvision._core.backward import backward_of
from cuvision._core.checks import check_flag
from cuvision._core.dispatch.entries import by_rank, samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import INDEX
from cuvision._ops.pooling import shared
from cuvision._ops.pooling.params import Divisor
from cuvision.typing import Array, ArrayLike, Layout


@operation("input", differentiable=("input",), batching=by_rank("input", 4))
def max_pool2d(
    input: ArrayLike,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    layout: Layout | None = None,
) -> Array | tuple[Array, Array]:
    """The largest value in each window, or NaN if there is one.

    Parameters
    ----------
    input : [N, C, H, W] or [C, H, W] array
        float16, bfloat16, float32 or float64, with any strides.
    kernel_size, dilation : int or (rows, columns)
    stride : int or (rows, columns), optional
        The default is `kernel_size`.
    padding : int or (rows, columns)
        At most half the window. It counts as minus infinity.
    ceil_mode : bool
        Round the result's size up. A last, partial window is kept unless it starts in the padding.
    return_indices : bool
    layout : {"NCHW", "NHWC"}, optional
        Of `input` and the results.

    Returns
    -------
    [N, C, rows, columns] array
        Of `input`'s dtype.
    int64 array of the same shape, if `return_indices`
        ``y * W + x`` of the first maximum, or of the last NaN. A dilated window that misses the
        image altogether gives -1.

    Examples
    --------
    >>> import numpy as np; from cuvision import nn
    >>> nn.max_pool2d(np.float32([[[1, 5, 2], [3, 4, 7]]]), 2, ceil_mode=True, return_indices=True)
    (array([[[5., 7.]]], dtype=float32), array([[[1, 5]]]))
    """
    op = "max_pool2d"
    checked = _check(
        op, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices, layout
    )
    return shared.forward(*checked)


@backward_of(max_pool2d)
def max_pool2d_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    layout: Layout | None = None,
    deterministic: bool = False,
) -> Array:
    """The gradient of `max_pool2d`'s input: each window's gradient goes to its maximum's pixel.

    Parameters
    ----------
    grad_output : array
        The gradient of the maxima, in any real dtype.
    input, kernel_size, stride, padding, dilation, ceil_mode, return_indices, layout
        As they were given to `max_pool2d`.
    deterministic : bool
        Changes nothing: every run gives the same bits.

    Returns
    -------
    array
        Of `input`'s shape and dtype.

    Examples
    --------
    >>> import numpy as np; from cuvision import nn
    >>> nn.max_pool2d_backward([[[1, 2]]], np.float32([[[1, 5, 2]]]), (1, 2), 1)
    array([[[0., 3., 0.]]], dtype=float32)
    """
    op, arrays = "max_pool2d_backward", {"input": input, "grad_output": grad_output}
    check_flag(op, "return_indices", return_indices)
    call = shared.check_call(op, arrays, kernel_size, stride, padding, dilation, ceil_mode, layout)
    return shared.backward(op, call, None, deterministic)


@shape_function(max_pool2d)
def _check(
    op: str, input: Any, kernel_size: Any, stride: Any, padding: Any, dilation: Any,
    ceil_mode: Any, return_indices: Any, layout: Any,
) -> tuple[Any, shared.PoolingCall, Divisor | None]:  # fmt: skip
    call = shared.check_call(
        op, {"input": input}, kernel_size, stride, padding, dilation, ceil_mode, layout
    )
    if check_flag(op, "return_indices", return_indices):
        return (call.result, ArraySpec(call.result.shape, INDEX)), call, None
    return call.result, call, None


samples_of(max_pool2d)(shared.pooling_samples)
