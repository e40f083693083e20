"""The checks and the backend calls that both poolings share, forward and backward."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from cuvision._core.arrays import take_named_arrays
from cuvision._core.backward import check_grad_output
from cuvision._core.checks import check_flag
from cuvision._core.devices import backend_for, new_result
from cuvision._core.dispatch.results import unpacked, with_arrays
from cuvision._core.dispatch.samples import Arguments, SampleData, arguments
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import Array
from cuvision._core.images import ImageForm, check_image_form
from cuvision._core.windows import Window, check_pair, make_window, span_of
from cuvision._ops.pooling.params import Divisor, Pooling


class PoolingCall(NamedTuple):
    result: ArraySpec  # of the forward, without indices
    images: Array
    form: ImageForm
    window: Window
    grads: Array | None


def check_call(
    op: str,
    arguments: dict[str, Any],
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    layout: str | None,
) -> PoolingCall:
    """Check a forward or a backward. `arguments` holds the input, then any `grad_output`."""
    input, *grads = take_named_arrays(op, arguments)
    images, form = check_image_form(op, input, layout)
    if 0 in images.shape[2:]:
        raise ValueError(f"{op}: input must have pixels, got a size of {images.shape[2:]}")
    taps = check_pair(op, "kernel_size", kernel_size)
    has_stride = stride is not None and not (isinstance(stride, tuple | list) and not stride)
    stride = check_pair(op, "stride", stride) if has_stride else taps
    padding, dilation = check_pair(op, "padding", padding, 0), check_pair(op, "dilation", dilation)
    spans = tuple(map(span_of, taps, dilation))
    if 2 * padding[0] > spans[0] or 2 * padding[1] > spans[1]:
        raise ValueError(f"{op}: padding must be at most half the window, {spans}, got {padding}")
    rounds_up = check_flag(op, "ceil_mode", ceil_mode)
    window, size = make_window(op, images.shape[2:], taps, stride, 2 * padding, dilation, rounds_up)
    shape = form.shape(len(images), images.shape[1], size)
    planes = form.planes(check_grad_output(op, grads[0], shape, images.dtype)) if grads else None
    return PoolingCall(ArraySpec(shape, images.dtype), images, form, window, planes)


def forward(specs: Any, call: PoolingCall, divisor: Divisor | None) -> Any:
    """`specs` describes the result: one array, or the maxima and their indices."""
    _, images, form, window, _ = call
    result = with_arrays(specs, lambda spec: new_result(images, spec.shape, spec.dtype))
    if images.size:
        launch = backend_for(images, "pooling.pool").pool
        launch(images, Pooling(window, divisor), *map(form.planes, unpacked(result)[0]))
    return result


def backward(op: str, call: PoolingCall, divisor: Divisor | None, deterministic: Any) -> Array:
    check_flag(op, "deterministic", deterministic)
    _, images, form, window, grads = call
    gradient = new_result(images, form.shape_of(images), images.dtype)
    if images.size:
        run = backend_for(images, "pooling.pool_backward").pool_backward
        run(grads, images, Pooling(window, divisor), form.planes(gradient))
    return gradient


def pooling_samples(data: SampleData) -> Iterator[Arguments]:
    images = data.images(side=32, count=1)
    yield arguments(images, 3, 2, 1, layout=data.layout)
    for side in (1, 2, 32):  # of the result: a whole plane, rows shorter than a vector, long rows
        yield arguments(images, 33 - side, 1, layout=data.layout)
