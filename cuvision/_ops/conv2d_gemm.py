"""The "gemm" algorithm: windows copied into columns, and matrix products."""

from cuvision._core.blocks import Block
from cuvision._core.convolutions import Convolution
from cuvision._core.devices import backend_for
from cuvision._core.dtypes import Array, DType, compute_dtype, is_half
from cuvision._core.staging import channels_last, clear, copy_images, dense, filling, pixels_of
from cuvision._core.windows import POINT
from cuvision._ops import products

_LEAST_PLANE = 256  # pixels; smaller images are better multiplied several at a time


def forward(convolution: Convolution, bias: Array | None, out: Array) -> None:
    dtype = products.product_dtype(convolution, out.dtype)
    _convolve(_without_stride(convolution), dtype, bias, out)


def _convolve(convolution: Convolution, dtype: DType, bias: Array | None, out: Array) -> None:
    count, _, rows, columns = out.shape
    has_planes = out.dtype == dtype and out.flags.c_contiguous
    suits_a_stack = rows * columns >= _LEAST_PLANE and not is_half(dtype)
    if _is_own_columns(convolution) and has_planes and (count == 1 or suits_a_stack):
        filters = dense(convolution.weight, dtype).reshape(1, out.shape[1], -1)
        planes = dense(convolution.images, dtype).reshape(count, -1, rows * columns)
        products.multiply(filters, planes, out.reshape(count, -1, rows * columns))
        if bias is not None:
            copy_images(out, out, bias)
    else:
        products.forward(convolution, _unfolder(convolution, dtype), dtype, bias, out)


def input_gradient(convolution: Convolution, grads: Array, out: Array) -> None:
    real = compute_dtype(out.dtype)
    if _is_own_columns(convolution):
        back = Convolution(grads, convolution.weight.swapaxes(0, 1), POINT, out.shape[2:])
        _convolve(back, real, None, out)
        return
    window, fold = convolution.window, backend_for(out, "fold")
    with filling(out, real) as sums:
        clear(sums)
        for block, columns in products.column_gradients(convolution, grads):
            read = window.read_by(block, out.shape[2:])
            fold(columns, window.between(read, block), sums[read])


def weight_gradient(convolution: Convolution, grads: Array, out: Array) -> None:
    convolution = _without_stride(convolution)
    unfold = _unfolder(convolution, compute_dtype(out.dtype))
    products.weight_gradient(convolution, unfold, grads, out)


def _without_stride(convolution: Convolution) -> Convolution:
    """A 1×1 convolution with a stride is one without, on a view."""
    images, weight, window, size = convolution
    if window.taps > 1 or window.top or window.left:
        return convolution
    return Convolution(
        images[..., :: window.row_stride, :: window.column_stride], weight, POINT, size
    )


def _is_own_columns(convolution: Convolution) -> bool:
    images, _, window, size = convolution
    return window == POINT and images.shape[2:] == size and convolution.groups == 1


def _unfolder(convolution: Convolution, dtype: DType) -> products.Unfold:
    if _is_own_columns(convolution):
        return lambda block: pixels_of(channels_last(convolution.images[block], dtype))[None]
    images, window = channels_last(convolution.images, dtype), convolution.window
    room_for = products.column_buffer(convolution, dtype)

    def unfold(block: Block) -> Array:
        read = window.read_by(block, images.shape[2:])
        columns = room_for(block)
        backend_for(images, "unfold")(images[read], window.between(read, block), columns)
        return columns

    return unfold
