"""Plain convolution."""

from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, Literal, TypeAlias, get_args

from cuvision._core.backward import backward_of, check_grad_output, new_gradients
from cuvision._core.checks import check_flag, check_integer
from cuvision._core.devices import backend_for, new_result
from cuvision._core.dispatch.entries import by_rank, samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.samples import CHANNELS, Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import compute_dtype_for
from cuvision._core.gradients import Conv2dGradients
from cuvision._core.images import ImageForm
from cuvision._ops.convolution.algorithms import choose_algorithm
from cuvision._ops.convolution.params import (
    Convolution,
    check_convolution,
    fill_with_bias,
    rounded_to,
    take_bias,
    take_operands,
)
from cuvision.typing import Array, ArrayLike, Conv2dAlgorithm, Layout

_Differentiable: TypeAlias = Literal["input", "weight", "bias"]
_DIFFERENTIABLE = get_args(_Differentiable)


@operation(
    *_DIFFERENTIABLE,
    differentiable=_DIFFERENTIABLE,
    batching=by_rank("input", 4),
    unbatched=("weight", "bias"),
    may_call_blas=True,
)
def conv2d(
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal["same", "valid"] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    algo: Conv2dAlgorithm = "auto",
    layout: Layout | None = None,
) -> Array:
    """Convolve images with filters. As in every framework, the filters are not flipped.

    Parameters
    ----------
    input : [N, C, H, W] or [C, H, W] array
        float16, bfloat16, float32 or float64, with any strides.
    weight : [O, C / groups, kh, kw] array
        In either layout.
    bias : [O] array, optional
        `input`, `weight` and `bias` share a dtype, or `autocast` gives them one. A list takes the
        dtype of `input`.
    stride, dilation : int or (rows, columns)
    padding : int, (rows, columns), (top, left, bottom, right), "same" or "valid"
        Zero padding. "same" needs a stride of 1, and puts any extra pixel at the bottom and right.
    groups : int
        The input's and the result's channels are cut into this many equal groups, and each group of
        the result reads only the same group of the input.
    algo : {"auto", "direct", "gemm", "winograd"}
        "auto" takes "direct" or "gemm", by the shapes and the kind of device alone, so a call
        always gives the same bits. `conv2d_algorithms` describes the algorithms.
    layout : {"NCHW", "NHWC"}, optional
        Of `input` and the result.

    Returns
    -------
    [N, O, rows, columns] array
        Of the operands' dtype. Sums are accumulated in float32, or in float64 for float64 operands.

    Raises
    ------
    UnsupportedAlgorithm
        If `algo` does not support this convolution.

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
    spec, convolution, form, bias_array, algorithm = _check(
        "conv2d", input, weight, bias, stride, padding, dilation, groups, algo, layout
    )
    result = new_result(convolution.images, spec.shape, spec.dtype)
    out, kernel_bias = form.planes(result), take_bias(bias_array, spec.dtype)
    if convolution.is_empty:
        fill_with_bias(out, kernel_bias)
    else:
        algorithm.forward(rounded_to(convolution, spec.dtype), kernel_bias, out)
    return result


@backward_of(conv2d, Conv2dGradients)
def conv2d_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: int | Sequence[int] = 1,
    padding: int | Sequence[int] | Literal["same", "valid"] = 0,
    dilation: int | Sequence[int] = 1,
    groups: int = 1,
    *,
    algo_input: Conv2dAlgorithm = "auto",
    algo_weight: Conv2dAlgorithm = "auto",
    layout: Layout | None = None,
    wrt: _Differentiable | Sequence[_Differentiable] = _DIFFERENTIABLE,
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
        The algorithms for the input's gradient and for the weight's.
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
    compute_dtype = compute_dtype_for(dtype)
    input_algorithm = choose_algorithm(op, "algo_input", algo_input, convolution)
    weight_algorithm = choose_algorithm(op, "algo_weight", algo_weight, convolution)
    gradients = new_gradients(op, wrt, _DIFFERENTIABLE, arrays, compute_dtype)
    shape = convolution.result_shape(form)
    grads = form.planes(check_grad_output(op, arrays["grad_output"], shape, dtype))

    if convolution.is_empty:
        for gradient in gradients.values():
            gradient.fill(0)
    else:
        convolution = rounded_to(convolution, dtype)
        if "input" in gradients:
            input_algorithm.input_gradient(convolution, grads, form.planes(gradients["input"]))
        if "weight" in gradients:
            weight_algorithm.weight_gradient(convolution, grads, gradients["weight"])
    if "bias" in gradients and grads.size:
        backend_for(grads, "channel_sums").channel_sums(grads, gradients["bias"])
    return Conv2dGradients(*map(gradients.get, _DIFFERENTIABLE))


@shape_function(conv2d)
def _check(
    op: str, input: Any, weight: Any, bias: Any, stride: Any, padding: Any, dilation: Any,
    groups: Any, algo: Any, layout: Any,
) -> tuple[ArraySpec, Convolution, ImageForm, Array | None, ModuleType]:  # fmt: skip
    arrays = take_operands(op, input=input, weight=weight, bias=bias)
    groups = check_integer(op, "groups", groups, 1)
    convolution, form, dtype = check_convolution(
        op, arrays, stride, padding, dilation, groups, layout
    )
    algorithm = choose_algorithm(op, "algo", algo, convolution)
    result = ArraySpec(convolution.result_shape(form), dtype)
    return result, convolution, form, arrays.get("bias"), algorithm


@samples_of(conv2d)
def _samples(data: SampleData) -> Iterator[Arguments]:
    return _with_each_algorithm(data, "algo")


@samples_of(conv2d_backward)
def _backward_samples(data: SampleData) -> Iterator[Arguments]:
    return _with_each_algorithm(data, "algo_input", "algo_weight")


def _with_each_algorithm(data: SampleData, *algo_arguments: str) -> Iterator[Arguments]:
    operands = data.images(side=8), data.values(CHANNELS, CHANNELS, 3, 3), data.values(CHANNELS)
    for algo in ("direct", "gemm", "winograd"):
        yield arguments(*operands, 1, 1, **dict.fromkeys(algo_arguments, algo), layout=data.layout)
    # With AVX-512, twice the channels take a wider tile.
    wide = data.images(2 * CHANNELS, 4, 1), data.values(2 * CHANNELS, 2 * CHANNELS, 1, 1)
    yield arguments(*wide, **dict.fromkeys(algo_arguments, "direct"), layout=data.layout)
    depthwise = data.images(side=32, count=1), data.values(CHANNELS, 1, 3, 3)
    yield arguments(*depthwise, padding=1, groups=CHANNELS, layout=data.layout)
