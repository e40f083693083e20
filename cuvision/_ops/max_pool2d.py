"""Max pooling."""

from collections.abc import Sequence
from typing import Any

from cuvision._core.checks import check_flag
from cuvision._core.dtypes import Array
from cuvision._core.operation import operation
from cuvision._ops import pool_family


@operation("input")
def max_pool2d(
    input: Array,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    layout: str | None = None,
) -> Any:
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
        Keep a last window that overhangs, unless it starts in the padding.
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
    job = pool_family.take_job(
        op, {"input": input}, kernel_size, stride, padding, dilation, ceil_mode, layout
    )
    return pool_family.forward(job, None, check_flag(op, "return_indices", return_indices))


@operation("grad_output", "input")
def max_pool2d_backward(
    grad_output: Array,
    input: Array,
    kernel_size: int | Sequence[int],
    stride: int | Sequence[int] | None = None,
    padding: int | Sequence[int] = 0,
    dilation: int | Sequence[int] = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
    *,
    layout: str | None = None,
    deterministic: bool = False,
) -> Array:
    """The gradient of `max_pool2d`'s input: each result's goes to the pixel that its index names.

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
    job = pool_family.take_job(
        op, arrays, kernel_size, stride, padding, dilation, ceil_mode, layout
    )
    return pool_family.backward(op, job, None, deterministic)
