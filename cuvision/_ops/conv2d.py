"""Plain convolution."""

from collections.abc import Sequence

from cuvision._core.backward import check_grad_output, new_gradients
from cuvision._core.checks import check_flag, check_integer
from cuvision._core.convolutions import (
    check_convolution,
    fill_with_bias,
    rounded_to,
    take_bias,
    take_operands,
)
from cuvision._core.devices import backend_for, new_result
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.gradients import Conv2dGradients
from cuvision._core.operation import operation
from cuvision._ops.conv2d_algorithms import choose_algorithm

_DIFFERENTIABLE = ("input", "weight", "bias")


@operation("input", "weight", "bias")
def conv2d(
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    algo: str = "auto",
    layout: str | None = None,
) -> Array:
    """Slide filters over images. As in every framework, they are not flipped.

    Parameters
    ----------
    input : [N, C, H, W] or [C, H, W] array
        float16, bfloat16, float32 or float64, with any strides.
    weight : [O, C / groups, kh, kw] array
        In either layout.
    bias : [O] array, optional
        These three share a dtype, or `autocast` gives them one. Lists take `input`'s.
    stride, dilation : int or (rows, columns)
    padding : int, (rows, columns), (top, left, bottom, right), "same" or "valid"
        Zeros. "same" needs a stride of 1, and puts an odd pixel at the bottom and the right.
    groups : int
        How many equal shares of the input's channels go each to its own share of the result's.
    algo : {"auto", "direct", "gemm", "winograd"}
        "auto" takes "direct" or "gemm", by the shapes and the kind of device alone, so a call
        always gives the same bits. `conv2d_algorithms` describes them.
    layout : {"NCHW", "NHWC"}, optional
        Of `input` and the result.

    Returns
    -------
    [N, O, rows, columns] array
        Of the operands' dtype. Sums are float32, or float64 if they are.

    Raises
    ------
    UnsupportedAlgorithm
        If `algo` does not serve these shapes.

    Notes
    -----
    Padding is multiplied like any pixel, so an infinite weight gives NaN where it meets those
    zeros.

    On a GPU the call never syncs with the host, and cuDNN will be faster. There "gemm" rounds
    float16 sums before the bias is added.

    Examples
    --------
    >>> import numpy as np; from cuvision import nn
    >>> image = np.float32([[[1, 2, 4, 8]]])
    >>> nn.conv2d(image, np.float32([[[[-1, 0, 1]]]]), padding="same")
    array([[[ 2.,  3.,  6., -4.]]], dtype=float32)
    """
    op = "conv2d"
    arrays = take_operands(op, input=input, weight=weight, bias=bias)
    groups = check_integer(op, "groups", groups, 1)
    convolution, form, dtype = check_convolution(
        op, arrays, stride, padding, dilation, groups, layout
    )
    algorithm = choose_algorithm(op, "algo", algo, convolution)
    images = convolution.images
    shape = convolution.result_shape(form)
    result, bias = new_result(images, shape, dtype), take_bias(arrays.get("bias"), dtype)
    if convolution.is_empty:
        fill_with_bias(form.planes(result), bias)
    else:
        algorithm.forward(rounded_to(convolution, dtype), bias, form.planes(result))
    return result


@operation("grad_output", "input", "weight", "bias")
def conv2d_backward(
    grad_output: Array,
    input: Array,
    weight: Array,
    bias: Array | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | str = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    algo_input: str = "auto",
    algo_weight: str = "auto",
    layout: str | None = None,
    wrt: str | Sequence[str] = _DIFFERENTIABLE,
    deterministic: bool = False,
) -> Conv2dGradients:
    """The gradients of `conv2d`'s input, weight and bias.

    Parameters
    ----------
    grad_output : array
        The gradient of the result, in any real dtype.
    input, weight, bias, stride, padding, dilation, groups, layout
        As they were given to `conv2d`.
    algo_input, algo_weight : {"auto", "direct", "gemm", "winograd"}
        For each of those two gradients.
    wrt : str or sequence of str
        The arguments whose gradients to compute.
    deterministic : bool
        Changes nothing: every run gives the same bits.

    Returns
    -------
    Conv2dGradients
        Each with its argument's shape and dtype, under `autocast` too.

    Examples
    --------
    >>> import numpy as np; from cuvision import nn
    >>> image, weight = np.float32([[[1, 2, 4]]]), np.float32([[[[10, 1]]]])
    >>> grads = nn.conv2d_backward([[[1, 1]]], image, weight)
    >>> grads.input.ravel(), grads.weight.ravel()
    (array([10., 11.,  1.], dtype=float32), array([3., 6.], dtype=float32))
    """
    op = "conv2d_backward"
    arrays = take_operands(op, grad_output=grad_output, input=input, weight=weight, bias=bias)
    groups = check_integer(op, "groups", groups, 1)
    check_flag(op, "deterministic", deterministic)
    convolution, form, dtype = check_convolution(
        op, arrays, stride, padding, dilation, groups, layout
    )
    real = compute_dtype(dtype)
    for_input = choose_algorithm(op, "algo_input", algo_input, convolution)
    for_weight = choose_algorithm(op, "algo_weight", algo_weight, convolution)
    gradients = new_gradients(op, wrt, _DIFFERENTIABLE, arrays, real)
    shape = convolution.result_shape(form)
    grads = form.planes(check_grad_output(op, arrays["grad_output"], shape, dtype))

    if convolution.is_empty:
        for gradient in gradients.values():
            gradient.fill(0)
    else:
        convolution = rounded_to(convolution, dtype)
        if "input" in gradients:
            for_input.input_gradient(convolution, grads, form.planes(gradients["input"]))
        if "weight" in gradients:
            for_weight.weight_gradient(convolution, grads, gradients["weight"])
    if "bias" in gradients and grads.size:
        backend_for(grads, "channel_sums")(grads, gradients["bias"])
    return Conv2dGradients(*map(gradients.get, _DIFFERENTIABLE))
