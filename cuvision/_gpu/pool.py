"""Launches ``pool.cu``."""

from cuvision._core.dtypes import Array
from cuvision._core.pooling import MAX, MAX_WITH_INDICES, MEAN, Divisor, Pooling
from cuvision._core.windows import Window
from cuvision._gpu.images import describe_images, describe_result, lanes_for, plan_access
from cuvision._gpu.items import Items, items_like, shape_for
from cuvision._gpu.loader import load_kernel

NO_DIVISOR = Divisor(0, 0, 0)
_WIDE, _FEW_THREADS = 4, 1 << 15


def pool(images: Array, pooling: Pooling, out: Array, indices: Array | None = None) -> None:
    window, divisor = pooling
    method = MEAN if divisor else MAX if indices is None else MAX_WITH_INDICES
    options, pack, _ = plan_access([images], True, out)
    items = items_like(out, pack, images)
    lanes = lanes_for(window.columns) if indices is None and _is_worth_sharing(window, items) else 1
    load_kernel("pool", "pool", **options, METHOD=method)(
        *shape_for(items, lanes), images, describe_images(images), window, divisor or NO_DIVISOR,
        items, lanes.bit_length() - 1, out, describe_result(out, pack), indices, None,
    )  # fmt: skip


def _is_worth_sharing(window: Window, items: Items) -> bool:
    """As in global pooling, where adjacent results read far apart, or are too few to fill a GPU."""
    is_scattered = not items.channels_last and (items.columns == 1 or window.column_stride >= _WIDE)
    return window.columns >= _WIDE and (is_scattered or items.count < _FEW_THREADS)
