"""Launches ``pool.cu``."""

from cuvision._core.dtypes import Array
from cuvision._core.pooling import MAX, MAX_WITH_INDICES, MEAN, Divisor, Pooling
from cuvision._gpu.images import describe_images, describe_result, plan_access
from cuvision._gpu.items import items_like, shape_for
from cuvision._gpu.loader import load_kernel

NO_DIVISOR = Divisor(0, 0, 0)


def pool(images: Array, pooling: Pooling, out: Array, indices: Array | None = None) -> None:
    window, divisor = pooling
    method = MEAN if divisor else MAX if indices is None else MAX_WITH_INDICES
    options, pack, _ = plan_access([images], True, out)
    items = items_like(out, pack, images)
    load_kernel("pool", "pool", **options, METHOD=method)(
        *shape_for(items), images, describe_images(images), window, divisor or NO_DIVISOR, items,
        out, describe_result(out, pack), indices, None,
    )  # fmt: skip
