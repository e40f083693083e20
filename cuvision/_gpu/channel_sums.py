"""Launches ``channel_sums.cu``."""

from cuvision._core.devices import new_array
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._gpu.images import describe_images, plan_access
from cuvision._gpu.loader import capped_grid, ceil_div, load_kernel
from cuvision._gpu.reductions import parts_for, reduction_block


def channel_sums(images: Array, out: Array) -> None:
    out[...] = partial_moments(images, None, None)[:, 0].sum(axis=0)


def partial_moments(images: Array, grads: Array | None, centres: Array | None) -> Array:
    """Partial sums, as ``channel_sums.cu`` defines them: [parts, 2, C].

    With `grads`, which must have the images' dtype, they are [parts, 4, C].
    """
    inputs = [images] if grads is None else [images, grads]
    access, channels = plan_access(inputs, True), images.shape[1]
    block = reduction_block(access)
    tiles = ceil_div(channels, access.pack * block[0])
    parts = parts_for(images, tiles, block)
    partial = new_array(images, (parts, 2 * len(inputs), channels), compute_dtype_for(images.dtype))
    load_kernel("common/channel_sums", **access.options, WITH_GRADS=len(inputs) - 1)(
        (*capped_grid(tiles), parts), block, images, describe_images(images), inputs[-1],
        describe_images(inputs[-1]), centres, partial,
    )  # fmt: skip
    return partial
