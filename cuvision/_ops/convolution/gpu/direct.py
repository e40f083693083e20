"""Launches ``conv2d_direct.cu``."""

from typing import NamedTuple

from cuvision._core.devices import new_array
from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._gpu.copy_images import copy_images
from cuvision._gpu.images import describe_images, has_adjacent_channels, plan_access
from cuvision._gpu.loader import ceil_div, load_kernel
from cuvision._gpu.sources import constant
from cuvision._gpu.thread_index import (
    describe_grouped,
    launch_shape,
    thread_layout,
)
from cuvision._ops.convolution.params import Convolution

_ROWS = constant("convolution/conv2d_direct", "ROWS")


class Filters(NamedTuple):
    inputs: int
    outputs: int
    rows: int
    multiplies_padding: bool


def conv2d_direct(
    convolution: Convolution, bias: Array | None, out: Array, multiplies_padding: bool
) -> None:
    images, weight, window, (rows, columns) = convolution
    is_depthwise = convolution.is_depthwise
    groups = convolution.direct_groups
    inputs, outputs = weight.shape[1], len(weight) // groups
    run = outputs if is_depthwise else 1  # only depthwise filters read the input in packs
    _, pack, _ = plan_access([images], True, run=run)
    packs = ceil_div(outputs, pack)
    # The padding of a group's last pack is left unset: its products are never stored.
    table = new_array(
        out, (window.taps, inputs, groups, packs * pack), compute_dtype_for(out.dtype)
    )
    grouped = weight.reshape(groups, outputs, inputs, -1)
    copy_images(grouped, table[..., :outputs].transpose(2, 3, 1, 0), None)
    options, _, _ = plan_access([images], True, out, table, run=run)
    items = thread_layout(
        len(out), groups * packs, (ceil_div(rows, _ROWS), columns), has_adjacent_channels(images)
    )
    load_kernel("convolution/conv2d_direct", **options, DEPTHWISE=int(is_depthwise))(
        *launch_shape(items), images, describe_images(images), window, table,
        Filters(inputs, outputs, rows, multiplies_padding), bias, items,
        out, describe_grouped(out, pack, outputs),
    )  # fmt: skip
