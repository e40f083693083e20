"""Deformable convolution."""

from collections.abc import Sequence

from cuvision._core.backward import check_grad_output, new_gradients
from cuvision._core.blocks import Block
from cuvision._core.checks import check_flag
from cuvision._core.convolutions import (
    Convolution,
    Deformation,
    check_convolution,
    fill_with_bias,
    rounded_to,
    take_bias,
    take_operands,
)
from cuvision._core.devices import backend_for, new_result, readable_beside
from cuvision._core.dtypes import Array, DType, compute_dtype
from cuvision._core.gradients import DeformConv2dGradients
from cuvision._core.images import Form, as_planes
from cuvision._core.operation import operation
from cuvision._core.staging import channels_last, copy_images, is_channels_last, pixels_of
from cuvision._ops import products
from cuvision._ops.conv2d_algorithms import suits_direct_kernel

_DIFFERENTIABLE = ("input", "offset", "weight", "bias", "mask")


@operation("input", "offset", "weight", "bias", "mask")
def deform_conv2d(
    input: Array,
    offset: Array,
    weight: Array,
    bias: Array | None = None,
    stride: int | Sequence[int] = (1, 1),
    padding: int | Sequence[int] | str = (0, 0),
    dilation: int | Sequence[int] = (1, 1),
    mask: Array | None = None,
    *,
    layout: str | None = None,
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
        In either layout. Its second axis says how many groups there are.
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
        Of the operands' dtype. Sums are float32, or float64 if they are.

    Notes
    -----
    A NaN offset makes NaN of the results that read its sample, and an infinite one is outside. On
    a GPU the call never syncs with the host. There float16 samples are stored as float16 for
    BLAS, and their sums are rounded to it before the bias is added.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> image, offset = np.float32([[[[10, 20, 40]]]]), np.zeros((1, 2, 1, 3))
    >>> offset[:, 1] = 0.5  # half a pixel to the right
    >>> cuvision.deform_conv2d(image, offset, np.ones((1, 1, 1, 1), np.float32))
    array([[[[15., 30., 20.]]]], dtype=float32)
    """
    op = "deform_conv2d"
    arrays = take_operands(op, input=input, offset=offset, weight=weight, bias=bias, mask=mask)
    convolution, form, dtype = check_convolution(
        op, arrays, stride, padding, dilation, None, layout
    )
    deformation = _check_deformation(op, arrays, convolution, form)
    images = convolution.images
    shape = convolution.result_shape(form)
    result, bias = new_result(images, shape, dtype), take_bias(arrays.get("bias"), dtype)
    if convolution.is_empty:
        fill_with_bias(form.planes(result), bias)
    else:
        multiplied = products.product_dtype(convolution, dtype)
        convolution = _channels_last(rounded_to(convolution, dtype), multiplied)
        planes = form.planes(result)
        if convolution.groups == 1 and suits_direct_kernel(convolution):
            backend_for(result, "deform_conv2d_direct")(convolution, deformation, bias, planes)
        else:
            unfold = _unfolder(convolution, deformation)
            products.forward(convolution, unfold, multiplied, bias, planes)
    return result


@operation("grad_output", "input", "offset", "weight", "bias", "mask")
def deform_conv2d_backward(
    grad_output: Array,
    input: Array,
    offset: Array,
    weight: Array,
    bias: Array | None = None,
    stride: int | Sequence[int] = (1, 1),
    padding: int | Sequence[int] | str = (0, 0),
    dilation: int | Sequence[int] = (1, 1),
    mask: Array | None = None,
    *,
    layout: str | None = None,
    wrt: str | Sequence[str] = _DIFFERENTIABLE,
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
        True gives the same bits on every run on a GPU, more slowly. The CPU always does, and so do
        all gradients but the input's.

    Returns
    -------
    DeformConv2dGradients
        Each with its argument's shape and dtype, under `autocast` too; integers get floats. A NaN
        offset adds nothing to the input's gradient, and it and its mask get NaN.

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
    deformation, real = _check_deformation(op, arrays, convolution, form), compute_dtype(dtype)
    gradients = new_gradients(op, wrt, _DIFFERENTIABLE, arrays, real)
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
        convolution = _channels_last(rounded_to(convolution, dtype), real, planes[0])
        if "weight" in gradients:
            products.weight_gradient(
                convolution, _unfolder(convolution, deformation), grads, gradients["weight"]
            )
        if any(gradient is not None for gradient in planes):
            backend_for(grads, "deform_conv2d_backward")(
                lambda: products.column_gradients(convolution, grads),
                convolution, deformation, planes[0], Deformation(*planes[1:]), deterministic,
            )  # fmt: skip
    if "bias" in gradients and grads.size:
        backend_for(grads, "channel_sums")(grads, gradients["bias"])
    return DeformConv2dGradients(*map(gradients.get, _DIFFERENTIABLE))


def _check_deformation(
    op: str, arrays: dict[str, Array], convolution: Convolution, form: Form
) -> Deformation:
    images, _, window, size = convolution
    offset, mask = arrays["offset"], arrays.get("mask")
    numbers = form.planes(offset).shape[1] if offset.ndim == arrays["input"].ndim else 0
    groups = max(numbers // (2 * window.taps), 1)
    shapes = [form.shape(len(images), each * groups * window.taps, size) for each in (2, 1)]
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
        form.planes(readable_beside(offset, images)),
        None if mask is None else form.planes(readable_beside(mask, images)),
    )


def _channels_last(
    convolution: Convolution, dtype: DType, gradient: Array | None = None
) -> Convolution:
    """A `gradient` of planes is written only once the images have been read, so can hold them."""
    images = convolution.images
    if (
        gradient is None
        or gradient.dtype != dtype
        or any(is_channels_last(array, dtype) for array in (images, gradient))
    ):
        return convolution._replace(images=channels_last(images, dtype))
    copy = as_planes(gradient.reshape(pixels_of(images).shape), True)
    copy_images(images, copy)
    return convolution._replace(images=copy)


def _unfolder(convolution: Convolution, deformation: Deformation) -> products.Unfold:
    images = convolution.images
    room_for = products.column_buffer(convolution, images.dtype)

    def unfold(block: Block) -> Array:
        columns = room_for(block)
        backend_for(images, "deform_conv2d")(convolution, deformation, block, columns)
        return columns

    return unfold
