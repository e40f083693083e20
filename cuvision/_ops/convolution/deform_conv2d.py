"""Deformable convolution."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, TypeAlias, get_args

from cuvision._core.backward import backward_of, check_grad_output, new_gradients
from cuvision._core.checks import check_flag
from cuvision._core.devices import as_readable, backend_for, new_result
from cuvision._core.dispatch.entries import by_rank, samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.samples import CHANNELS, Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import DType, compute_dtype_for
from cuvision._core.gradients import DeformConv2dGradients
from cuvision._core.image_blocks import Block
from cuvision._core.images import ImageForm, as_nchw
from cuvision._core.staging import as_nhwc, channels_last, copy_images, is_channels_last
from cuvision._ops.convolution import blocked_matmul
from cuvision._ops.convolution.algorithms import suits_direct_kernel
from cuvision._ops.convolution.params import (
    Convolution,
    Deformation,
    check_convolution,
    fill_with_bias,
    rounded_to,
    take_bias,
    take_operands,
)
from cuvision.typing import Array, ArrayLike, Layout

_Differentiable: TypeAlias = Literal["input", "offset", "weight", "bias", "mask"]
_DIFFERENTIABLE = get_args(_Differentiable)


@operation(
    *_DIFFERENTIABLE,
    differentiable=_DIFFERENTIABLE,
    batching=by_rank("input", 4),
    unbatched=("weight", "bias"),
    may_call_blas=True,
)
def deform_conv2d(
    input: ArrayLike,
    offset: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: int | Sequence[int] = (1, 1),
    padding: int | Sequence[int] | Literal["same", "valid"] = (0, 0),
    dilation: int | Sequence[int] = (1, 1),
    mask: ArrayLike | None = None,
    *,
    layout: Layout | None = None,
) -> Array:
    """Convolve with every tap of every window moved by an offset of its own.

    Taps are sampled bilinearly, with zeros outside. This is DCN, and with a `mask`, DCNv2.

    Parameters
    ----------
    input : [N, C, H, W] or [C, H, W] array
        float16, bfloat16, float32 or float64, with any strides.
    offset : [N, offset groups * kh * kw * 2, rows, columns] array
        (y, x) in pixels, for each tap of each result. Every offset group moves an equal share of
        the input's channels. Any real dtype, which `autocast` leaves alone.
    weight : [O, C / groups, kh, kw] array
        In either layout. The number of groups is inferred from its second axis.
    bias : [O] array, optional
        `input`, `weight` and `bias` share a dtype, or `autocast` gives them one.
    stride, padding, dilation
        As for `nn.conv2d`.
    mask : [N, offset groups * kh * kw, rows, columns] array, optional
        Multiplies each sample. Any real dtype.
    layout : {"NCHW", "NHWC"}, optional
        Of `input`, `offset`, `mask` and the result.

    Returns
    -------
    [N, O, rows, columns] array
        Of the operands' dtype. Sums are accumulated in float32, or in float64 for float64 operands.

    Notes
    -----
    A NaN offset gives NaN in every result that reads its sample. An infinite offset samples outside
    the image. On a GPU the call never syncs with the host, float16 samples are stored as float16
    for BLAS, and their sums are rounded to float16 before the bias is added.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> image, offset = np.float32([[[[10, 20, 40]]]]), np.zeros((1, 2, 1, 3))
    >>> offset[:, 1] = 0.5  # half a pixel to the right
    >>> cuvision.deform_conv2d(image, offset, np.ones((1, 1, 1, 1), np.float32))
    array([[[[15., 30., 20.]]]], dtype=float32)
    """
    spec, convolution, form, deformation, bias_array = _check(
        "deform_conv2d", input, offset, weight, bias, stride, padding, dilation, mask, layout
    )
    result = new_result(convolution.images, spec.shape, spec.dtype)
    out, kernel_bias = form.planes(result), take_bias(bias_array, spec.dtype)
    if convolution.is_empty:
        fill_with_bias(out, kernel_bias)
        return result
    matmul_dtype = blocked_matmul.product_dtype(convolution, spec.dtype)
    convolution = _channels_last(rounded_to(convolution, spec.dtype), matmul_dtype)
    if convolution.groups == 1 and suits_direct_kernel(convolution):
        launch = backend_for(out, "convolution.deform_conv2d_fused").deform_conv2d_fused
        launch(convolution, deformation, kernel_bias, out)
    else:
        blocked_matmul.forward(
            convolution, _unfolder(convolution, deformation), matmul_dtype, kernel_bias, out
        )
    return result


@backward_of(deform_conv2d, DeformConv2dGradients)
def deform_conv2d_backward(
    grad_output: ArrayLike,
    input: ArrayLike,
    offset: ArrayLike,
    weight: ArrayLike,
    bias: ArrayLike | None = None,
    stride: int | Sequence[int] = (1, 1),
    padding: int | Sequence[int] | Literal["same", "valid"] = (0, 0),
    dilation: int | Sequence[int] = (1, 1),
    mask: ArrayLike | None = None,
    *,
    layout: Layout | None = None,
    wrt: _Differentiable | Sequence[_Differentiable] = _DIFFERENTIABLE,
    deterministic: bool = False,
) -> DeformConv2dGradients:
    """The gradients of `deform_conv2d`'s input, offset, weight, bias and mask.

    Parameters
    ----------
    grad_output : array
        The gradient of the result, in any real dtype.
    input, offset, weight, bias, stride, padding, dilation, mask, layout
        As they were given to `deform_conv2d`.
    wrt : str or sequence of str
        The arguments whose gradients to compute.
    deterministic : bool
        True gives the same bits on every run on a GPU, more slowly. Only the input's gradient
        needs it, and the CPU is always deterministic.

    Returns
    -------
    DeformConv2dGradients
        Each with its argument's shape and dtype, under `autocast` too; integers get floats. A NaN
        offset adds nothing to the input's gradient, and the gradients of that offset and of its
        mask are NaN.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> arguments = np.float32([[[[10, 20, 40]]]]), np.zeros((1, 2, 1, 3)), [[[[1]]]]
    >>> cuvision.deform_conv2d_backward(np.ones((1, 1, 1, 3)), *arguments).offset[0, 1]
    array([[ 10.,  20., -40.]])
    """
    op = "deform_conv2d_backward"
    arrays = take_operands(
        op, grad_output=grad_output, input=input, offset=offset, weight=weight, bias=bias, mask=mask
    )
    deterministic = check_flag(op, "deterministic", deterministic)
    convolution, form, dtype = check_convolution(
        op, arrays, stride, padding, dilation, None, layout
    )
    deformation = _check_deformation(op, arrays, convolution, form)
    compute_dtype = compute_dtype_for(dtype)
    gradients = new_gradients(op, wrt, _DIFFERENTIABLE, arrays, compute_dtype)
    shape = convolution.result_shape(form)
    grads = form.planes(check_grad_output(op, arrays["grad_output"], shape, dtype))

    if convolution.is_empty:
        for gradient in gradients.values():
            gradient.fill(0)
    else:
        planes = [
            form.planes(gradients[name]) if name in gradients else None
            for name in ("input", "offset", "mask")
        ]
        convolution = _channels_last(rounded_to(convolution, dtype), compute_dtype, planes[0])
        if "weight" in gradients:
            blocked_matmul.weight_gradient(
                convolution, _unfolder(convolution, deformation), grads, gradients["weight"]
            )
        if any(gradient is not None for gradient in planes):
            backend_for(grads, "convolution.deform_conv2d").deform_conv2d_backward(
                lambda: blocked_matmul.column_gradients(convolution, grads),
                convolution, deformation, planes[0], Deformation(*planes[1:]), deterministic,
            )  # fmt: skip
    if "bias" in gradients and grads.size:
        backend_for(grads, "channel_sums").channel_sums(grads, gradients["bias"])
    return DeformConv2dGradients(*map(gradients.get, _DIFFERENTIABLE))


@shape_function(deform_conv2d)
def _check(
    op: str, input: Any, offset: Any, weight: Any, bias: Any, stride: Any, padding: Any,
    dilation: Any, mask: Any, layout: Any,
) -> tuple[ArraySpec, Convolution, ImageForm, Deformation, Array | None]:  # fmt: skip
    arrays = take_operands(op, input=input, offset=offset, weight=weight, bias=bias, mask=mask)
    convolution, form, dtype = check_convolution(
        op, arrays, stride, padding, dilation, None, layout
    )
    deformation = _check_deformation(op, arrays, convolution, form)
    result = ArraySpec(convolution.result_shape(form), dtype)
    return result, convolution, form, deformation, arrays.get("bias")


def _check_deformation(
    op: str, arrays: dict[str, Array], convolution: Convolution, form: ImageForm
) -> Deformation:
    images, _, window, size = convolution
    offset, mask = arrays["offset"], arrays.get("mask")
    offset_channels = form.planes(offset).shape[1] if offset.ndim == arrays["input"].ndim else 0
    groups = max(offset_channels // (2 * window.taps), 1)
    shapes = [form.shape(len(images), per_tap * groups * window.taps, size) for per_tap in (2, 1)]
    if offset.shape != shapes[0]:
        raise ValueError(
            f"{op}: offset must be {shapes[0]}, got {offset.shape}; at each of the result's {size} "
            f"pixels, an offset group has a (y, x) for each of {window.taps} taps"
        )
    if images.shape[1] % groups:
        raise ValueError(
            f"{op}: offset's groups must divide input's {images.shape[1]} channels, "
            f"got {groups} from an offset of {offset.shape}"
        )
    if mask is not None and mask.shape != shapes[1]:
        raise ValueError(
            f"{op}: mask must be {shapes[1]}, one for each (y, x) of offset, got {mask.shape}"
        )
    return Deformation(
        form.planes(as_readable(offset, images)),
        None if mask is None else form.planes(as_readable(mask, images)),
    )


def _channels_last(
    convolution: Convolution, dtype: DType, gradient: Array | None = None
) -> Convolution:
    """The convolution with its images dense, channels-last and of `dtype`.

    The copy borrows the memory of the input's `gradient`, if that is planar and of `dtype`. The
    backends write a planar gradient only after they have read the images.
    """
    images = convolution.images
    if (
        gradient is None
        or gradient.dtype != dtype
        or any(is_channels_last(array, dtype) for array in (images, gradient))
    ):
        return convolution._replace(images=channels_last(images, dtype))
    copy = as_nchw(gradient.reshape(as_nhwc(images).shape), True)
    copy_images(images, copy)
    return convolution._replace(images=copy)


def _unfolder(convolution: Convolution, deformation: Deformation) -> blocked_matmul.Unfold:
    images = convolution.images
    buffer_for = blocked_matmul.column_buffer(convolution, images.dtype)

    def unfold(block: Block) -> Array:
        columns = buffer_for(block)
        backend_for(images, "convolution.deform_conv2d").deform_conv2d(
            convolution, deformation, block, columns
        )
        return columns

    return unfold


@samples_of(deform_conv2d)
def _samples(data: SampleData) -> Iterator[Arguments]:
    weight, bias = data.values(CHANNELS, CHANNELS, 3, 3), data.values(CHANNELS)
    options = {"padding": 1, "layout": data.layout}
    images, offset, mask = (data.images(channels, 8) for channels in (CHANNELS, 18, 9))
    yield arguments(images, offset, weight, bias, mask=mask, **options)
    # On the CPU, a result this wide takes the fused kernel.
    yield arguments(data.images(), data.images(18), weight, **options)
    # With AVX-512, twice the outputs take a wider tile.
    yield arguments(images, offset, data.values(2 * CHANNELS, CHANNELS, 3, 3), **options)
