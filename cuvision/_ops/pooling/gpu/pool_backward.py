"""Launches ``pool_backward.cu``, after ``pool.cu`` has found the maxima again."""

import numpy as np

from cuvision._core.devices import new_array
from cuvision._core.dtypes import Array
from cuvision._core.staging import new_channels_last
from cuvision._core.windows import Window
from cuvision._gpu.images import (
    ArrayLayout,
    describe_images,
    describe_result,
    has_adjacent_channels,
    plan_access,
)
from cuvision._gpu.loader import element_strides, load_kernel
from cuvision._gpu.thread_index import launch_shape, thread_layout_like
from cuvision._ops.pooling.gpu.pool import NO_DIVISOR
from cuvision._ops.pooling.params import POOL_MAX_WITH_INDICES, POOL_MEAN, Pooling


def pool_backward(grads: Array, images: Array, pooling: Pooling, out: Array) -> None:
    window, divisor = pooling
    options, pack, _ = plan_access([grads], True, images, out)
    argmax = None if divisor else _find_maxima(images, window, grads, out)
    items = thread_layout_like(out, pack, out)
    method = POOL_MEAN if divisor else POOL_MAX_WITH_INDICES
    load_kernel("pooling/pool_backward", **options, METHOD=method)(
        *launch_shape(items), grads, describe_images(grads), window, divisor or NO_DIVISOR,
        argmax, describe_images(grads if argmax is None else argmax), items, out,
        describe_result(out, pack),
    )  # fmt: skip


def _find_maxima(images: Array, window: Window, grads: Array, out: Array) -> Array:
    """The indices of the maxima, laid out as `out` is.

    Both kernels choose their index type from the same arrays, so they agree on the indices' dtype.
    """
    options, pack, _ = plan_access([images], True, grads, out)
    dtype = np.dtype(np.int32 if options["INDEX"] == "int" else np.int64)
    allocate = new_channels_last if has_adjacent_channels(out) else new_array
    argmax = allocate(out, grads.shape, dtype)
    items = thread_layout_like(argmax, pack, images)
    load_kernel("pooling/pool", **options, METHOD=POOL_MAX_WITH_INDICES)(
        *launch_shape(items), images, describe_images(images), window, NO_DIVISOR, items, 0, None,
        ArrayLayout._make((*element_strides(argmax), 0, False)), None, argmax,
    )  # fmt: skip
    return argmax
