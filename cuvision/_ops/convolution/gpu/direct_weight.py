"""Launches ``conv2d_direct_weight.cu``."""

from typing import NamedTuple

from cuvision._core.devices import new_array
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._gpu.copy_images import copy_images
from cuvision._gpu.images import describe_images, plan_access
from cuvision._gpu.loader import ceil_div, load_kernel
from cuvision._gpu.reductions import parts_for, reduction_block
from cuvision._gpu.thread_index import (
    grid_of,
    in_one_dtype,
)
from cuvision._ops.convolution.params import Convolution


class WeightTiling(NamedTuple):
    count: int  # type: ignore[assignment]
    tiles: int
    packs: int
    inputs: int
    outputs: int


def conv2d_direct_weight(convolution: Convolution, grads: Array, out: Array) -> None:
    images, grads = in_one_dtype(convolution.images, grads)
    window, is_depthwise = convolution.window, convolution.is_depthwise
    groups = convolution.direct_groups
    inputs, outputs = out.shape[1], len(out) // groups
    access = plan_access([grads, images], True, out, run=outputs if is_depthwise else 1)
    block, packs = reduction_block(access), groups * ceil_div(outputs, access.pack)
    tiles = ceil_div(packs, block[0])
    tiling = WeightTiling(window.taps * inputs * tiles, tiles, packs, inputs, outputs)
    parts = parts_for(grads, tiling.count, block)
    partial = new_array(
        out, (parts, *out.shape[2:], inputs, len(out)), compute_dtype_for(out.dtype)
    )
    grid_x, grid_z = grid_of(tiling.count)
    load_kernel("convolution/conv2d_direct_weight", **access.options, DEPTHWISE=int(is_depthwise))(
        (grid_x, parts, grid_z), block, images, describe_images(images), window, grads,
        describe_images(grads), tiling, partial,
    )  # fmt: skip
    copy_images((partial.sum(axis=0) if parts > 1 else partial[0]).transpose(3, 2, 0, 1), out, None)
