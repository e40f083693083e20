"""The one path that both poolings take, forward and backward."""

from typing import Any, NamedTuple

from cuvision._core.arrays import take_named_arrays
from cuvision._core.backward import check_grad_output
from cuvision._core.checks import check_flag
from cuvision._core.devices import backend_for, new_result
from cuvision._core.dtypes import INDEX, Array
from cuvision._core.images import Form, check_form
from cuvision._core.pooling import Divisor, Pooling
from cuvision._core.windows import Window, check_pair, slide, span_of


class Job(NamedTuple):
    images: Array
    form: Form
    window: Window
    shape: tuple[int, ...]  # the result's
    grads: Array | None


def take_job(
    op: str,
    arguments: dict[str, Any],
    kernel_size: Any,
    stride: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any,
    layout: str | None,
) -> Job:
    """`arguments` are the input, and then for a backward, the result's gradient."""
    input, *grads = take_named_arrays(op, arguments)
    images, form = check_form(op, input, layout)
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
    window, size = slide(op, images.shape[2:], taps, stride, 2 * padding, dilation, rounds_up)
    shape = form.shape(len(images), images.shape[1], size)
    if not grads:
        return Job(images, form, window, shape, None)
    planes = form.planes(check_grad_output(op, grads[0], shape, images.dtype))
    return Job(images, form, window, shape, planes)


def forward(job: Job, divisor: Divisor | None, with_indices: bool) -> Any:
    images, form, window, shape, _ = job
    dtypes = (images.dtype, INDEX) if with_indices else (images.dtype,)
    results = [new_result(images, shape, dtype) for dtype in dtypes]
    if images.size:
        run = backend_for(images, "pool")
        run(images, Pooling(window, divisor), *map(form.planes, results))
    return tuple(results) if with_indices else results[0]


def backward(op: str, job: Job, divisor: Divisor | None, deterministic: Any) -> Array:
    check_flag(op, "deterministic", deterministic)
    images, form, window, _, grads = job
    gradient = new_result(images, form.shape_of(images), images.dtype)
    if images.size:
        run = backend_for(images, "pool_backward")
        run(grads, images, Pooling(window, divisor), form.planes(gradient))
    return gradient
