"""Launches ``pool.cu``."""

from cuvision._core.dtypes import Array
from cuvision._core.windows import Window
from cuvision._gpu.images import describe_images, describe_result, plan_access, threads_for_items
from cuvision._gpu.loader import load_kernel
from cuvision._gpu.thread_index import ThreadLayout, launch_shape, thread_layout_like
from cuvision._ops.pooling.params import (
    POOL_MAX,
    POOL_MAX_WITH_INDICES,
    POOL_MEAN,
    Divisor,
    Pooling,
)

NO_DIVISOR = Divisor(0, 0, 0)
_WIDE = 4  # a window, or a stride, of at least this many columns counts as wide
_FEW_THREADS = 1 << 15  # too few to fill a GPU


def pool(images: Array, pooling: Pooling, out: Array, indices: Array | None = None) -> None:
    window, divisor = pooling
    method = POOL_MEAN if divisor else POOL_MAX if indices is None else POOL_MAX_WITH_INDICES
    options, pack, _ = plan_access([images], True, out)
    items = thread_layout_like(out, pack, images)
    lanes = (
        threads_for_items(window.columns)
        if indices is None and _is_worth_sharing(window, items)
        else 1
    )
    load_kernel("pooling/pool", **options, METHOD=method)(
        *launch_shape(items, lanes), images, describe_images(images), window, divisor or NO_DIVISOR,
        items, lanes.bit_length() - 1, out, describe_result(out, pack), indices, None,
    )  # fmt: skip


def _is_worth_sharing(window: Window, items: ThreadLayout) -> bool:
    """Whether several threads should split each window's columns, as in global pooling.

    That pays for a wide window if adjacent results read far apart, or are too few to fill a GPU.
    """
    is_scattered = not items.channels_last and (items.columns == 1 or window.column_stride >= _WIDE)
    return window.columns >= _WIDE and (is_scattered or items.count < _FEW_THREADS)
