"""Launches ``pool_backward.cu``, after ``pool.cu`` has found the maxima again."""

import numpy as np

from cuvision._core.devices import new_array
from cuvision._core.dtypes import Array
from cuvision._core.pooling import MAX_WITH_INDICES, MEAN, Pooling
from cuvision._core.staging import new_channels_last
from cuvision._core.windows import Window
from cuvision._gpu.images import Result, describe_images, describe_result, has_runs, plan_access
from cuvision._gpu.items import items_like, shape_for
from cuvision._gpu.loader import load_kernel, steps_of
from cuvision._gpu.pool import NO_DIVISOR


def pool_backward(grads: Array, images: Array, pooling: Pooling, out: Array) -> None:
    window, divisor = pooling
    options, pack, _ = plan_access([grads], True, images, out)
    found = None if divisor else _find_maxima(images, window, grads, out)
    items, method = items_like(out, pack, out), MEAN if divisor else MAX_WITH_INDICES
    load_kernel("pool_backward", "pool_backward", **options, METHOD=method)(
        *shape_for(items), grads, describe_images(grads), window, divisor or NO_DIVISOR, found,
        describe_images(grads if found is None else found), items, out, describe_result(out, pack),
    )  # fmt: skip


def _find_maxima(images: Array, window: Window, grads: Array, out: Array) -> Array:
    """Their indices, laid out as `out` is. The same arrays choose both kernels' index type."""
    options, pack, _ = plan_access([images], True, grads, out)
    dtype = np.dtype(np.int32 if options["INDEX"] == "int" else np.int64)
    found = (new_channels_last if has_runs(out) else new_array)(out, grads.shape, dtype)
    items = items_like(found, pack, images)
    load_kernel("pool", "pool", **options, METHOD=MAX_WITH_INDICES)(
        *shape_for(items), images, describe_images(images), window, NO_DIVISOR, items, 0, None,
        Result._make((*steps_of(found), 0, False)), None, found,
    )  # fmt: skip
    return found
