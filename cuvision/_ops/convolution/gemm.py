"""The "gemm" algorithm: copy the windows into columns (im2col), and multiply them with BLAS."""

from cuvision._core.devices import backend_for
from cuvision._core.dtypes import Array, DType, compute_dtype_for, is_half
from cuvision._core.image_blocks import Block
from cuvision._core.staging import as_nhwc, channels_last, clear, copy_images, dense, staged_output
from cuvision._core.windows import POINTWISE
from cuvision._ops.convolution import blocked_matmul
from cuvision._ops.convolution.params import Convolution

_MIN_PLANE = 256  # pixels; smaller images are better multiplied several at a time


def forward(convolution: Convolution, bias: Array | None, out: Array) -> None:
    dtype = blocked_matmul.product_dtype(convolution, out.dtype)
    _convolve(convolution.without_stride(), dtype, bias, out)


def _convolve(convolution: Convolution, dtype: DType, bias: Array | None, out: Array) -> None:
    count, _, rows, columns = out.shape
    is_dense_nchw = out.dtype == dtype and out.flags.c_contiguous
    suits_batched_matmul = rows * columns >= _MIN_PLANE and not is_half(dtype)
    if _is_pointwise(convolution) and is_dense_nchw and (count == 1 or suits_batched_matmul):
        filters = dense(convolution.weight, dtype).reshape(1, out.shape[1], -1)
        planes = dense(convolution.images, dtype).reshape(count, -1, rows * columns)
        blocked_matmul.matmul(filters, planes, out.reshape(count, -1, rows * columns))
        if bias is not None:
            copy_images(out, out, bias)
    else:
        blocked_matmul.forward(convolution, _unfolder(convolution, dtype), dtype, bias, out)


def input_gradient(convolution: Convolution, grads: Array, out: Array) -> None:
    compute_dtype = compute_dtype_for(out.dtype)
    if _is_pointwise(convolution):
        transposed = Convolution(grads, convolution.weight.swapaxes(0, 1), POINTWISE, out.shape[2:])
        _convolve(transposed, compute_dtype, None, out)
        return
    window, fold = convolution.window, backend_for(out, "convolution.im2col").fold
    with staged_output(out, compute_dtype) as sums:
        clear(sums)
        for block, columns in blocked_matmul.column_gradients(convolution, grads):
            read = window.input_block(block, out.shape[2:])
            fold(columns, window.relative_to(read, block), sums[read])


def weight_gradient(convolution: Convolution, grads: Array, out: Array) -> None:
    convolution = convolution.without_stride()
    unfold = _unfolder(convolution, compute_dtype_for(out.dtype))
    blocked_matmul.weight_gradient(convolution, unfold, grads, out)


def _is_pointwise(convolution: Convolution) -> bool:
    """Whether the images are already the columns: 1×1, one group, no stride and no padding."""
    images, _, window, size = convolution
    return window == POINTWISE and images.shape[2:] == size and convolution.groups == 1


def _unfolder(convolution: Convolution, dtype: DType) -> blocked_matmul.Unfold:
    if _is_pointwise(convolution):
        return lambda block: as_nhwc(channels_last(convolution.images[block], dtype))[None]
    images, window = channels_last(convolution.images, dtype), convolution.window
    buffer_for = blocked_matmul.column_buffer(convolution, dtype)

    def unfold(block: Block) -> Array:
        read = window.input_block(block, images.shape[2:])
        columns = buffer_for(block)
        backend_for(images, "convolution.im2col").unfold(
            images[read], window.relative_to(read, block), columns
        )
        return columns

    return unfold
