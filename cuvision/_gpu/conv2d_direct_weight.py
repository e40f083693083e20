"""Launches ``conv2d_direct_weight.cu``."""

from typing import NamedTuple

from cuvision._core.convolutions import Convolution
from cuvision._core.devices import new_array
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._gpu.copy_images import copy_images
from cuvision._gpu.images import describe_images, plan_access
from cuvision._gpu.items import grid_of, in_one_dtype
from cuvision._gpu.loader import blocks_for, load_kernel
from cuvision._gpu.reductions import parts_for, reduction_block


class Terms(NamedTuple):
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
    block, packs = reduction_block(access), groups * blocks_for(outputs, access.pack)
    tiles = blocks_for(packs, block[0])
    terms = Terms(window.taps * inputs * tiles, tiles, packs, inputs, outputs)
    parts = parts_for(grads, terms.count, block)
    partial = new_array(out, (parts, *out.shape[2:], inputs, len(out)), compute_dtype(out.dtype))
    name, (across, layers) = "conv2d_direct_weight", grid_of(terms.count)
    load_kernel(name, name, **access.options, DEPTHWISE=int(is_depthwise))(
        (across, parts, layers), block, images, describe_images(images), window, grads,
        describe_images(grads), terms, partial,
    )  # fmt: skip
    copy_images((partial.sum(axis=0) if parts > 1 else partial[0]).transpose(3, 2, 0, 1), out, None)
