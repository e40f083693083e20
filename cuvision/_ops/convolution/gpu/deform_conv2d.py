"""Launches ``deform_conv2d.cu`` and its two backward kernels, which share ``deformation.cuh``."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from cuvision._core.dtypes import Array
from cuvision._core.image_blocks import Block
from cuvision._core.images import as_nchw
from cuvision._core.staging import as_nhwc
from cuvision._core.windows import Window
from cuvision._gpu.atomic_sums import FixedPointPass, accumulate_gradient
from cuvision._gpu.copy_images import copy_images
from cuvision._gpu.images import (
    ArrayLayout,
    ChannelAccess,
    Images,
    describe_images,
    describe_result,
    plan_access,
    threads_for_items,
)
from cuvision._gpu.loader import ceil_div, load_kernel
from cuvision._gpu.thread_index import THREADS
from cuvision._ops.convolution.gpu.im2col import Columns, describe_columns
from cuvision._ops.convolution.params import (
    ChannelRuns,
    ColumnGradients,
    Convolution,
    Deformation,
    channel_runs,
)

_ABSENT = ArrayLayout(0, 0, 0, 0, 0, False)
_MAX_LANES = 8  # a cache line of packs; more lanes would repeat the tap setup for less work each


class BlockGeometry(NamedTuple):
    images: Images
    window: Window
    shape: Columns
    runs: ChannelRuns
    samples: int
    first_row: int
    first_column: int
    offset_groups: int


class DeformationLayout(NamedTuple):
    offsets: ArrayLayout
    masks: ArrayLayout


def _plan_access(
    convolution: Convolution, deformation: Deformation, *others: Array | None
) -> ChannelAccess:
    """The options, pack and lanes for a kernel that reads the images in packs."""
    length = channel_runs(convolution, deformation).length
    arrays = [array for array in (*deformation, *others) if array is not None]
    options, pack, _ = plan_access([convolution.images], True, *arrays, run=length)
    return ChannelAccess(options, pack, threads_for_items(ceil_div(length, pack), _MAX_LANES))


def _with_layout(deformation: Deformation) -> tuple[Array, Array, DeformationLayout]:
    """Three kernel arguments: the offsets, the masks, and the layout of both."""
    layouts = (_ABSENT if array is None else describe_result(array, 1) for array in deformation)
    return deformation.offset, deformation.mask, DeformationLayout._make(layouts)


def _launch_on_samples(
    launch: Callable[..., None],
    convolution: Convolution,
    deformation: Deformation,
    block: Block,
    columns: Array,
    lanes: int,
    *arguments: Any,
) -> None:
    """Launch `lanes` threads for each sample of `block`.

    Every kernel takes the geometry, the offsets, the masks and their layout, then `arguments`.
    """
    images, _, window, _ = convolution
    shape, per_pixel = describe_columns(columns, window.taps), deformation.offset.shape[1] // 2
    geometry = BlockGeometry(
        describe_images(images),
        window,
        shape,
        channel_runs(convolution, deformation),
        samples=shape.pixels * per_pixel,
        first_row=block.rows.start,
        first_column=block.columns.start,
        offset_groups=per_pixel // window.taps,
    )
    launch(
        (ceil_div(geometry.samples, THREADS // lanes),), (lanes, THREADS // lanes), geometry,
        *_with_layout(deformation.within(block)), *arguments,
    )  # fmt: skip


def deform_conv2d(
    convolution: Convolution, deformation: Deformation, block: Block, columns: Array
) -> None:
    """From dense, channels-last images, fill a block's columns."""
    options, _, lanes = _plan_access(convolution, deformation, columns)
    _launch_on_samples(
        load_kernel("convolution/deform_conv2d", **options), convolution, deformation, block,
        columns, lanes, convolution.images[block.images], columns,
    )  # fmt: skip


def deform_conv2d_backward(
    column_gradients: ColumnGradients,
    convolution: Convolution,
    deformation: Deformation,
    grad_input: Array | None,
    grad_deformation: Deformation,
    deterministic: bool,
) -> None:
    """Fill the gradients that are not None. The images are dense and channels-last.

    The images may borrow the memory of a planar `grad_input`, so that gradient is written last.
    """
    images = convolution.images

    def fill_deformation_gradients(block: Block, columns: Array) -> None:
        if all(gradient is None for gradient in grad_deformation):
            return
        options, _, lanes = _plan_access(convolution, deformation, columns, *grad_deformation)
        launch = load_kernel(
            "convolution/deform_conv2d_backward_samples", "sample_gradients", **options
        )
        _launch_on_samples(
            launch, convolution, deformation, block, columns, lanes, images[block.images], columns,
            *_with_layout(grad_deformation.within(block)),
        )  # fmt: skip

    def add_input_gradient(
        like: Array, totals: Array, peaks: Array | None, summing: FixedPointPass
    ) -> None:
        lanes = threads_for_items(channel_runs(convolution, deformation).length)
        for block, columns in column_gradients():
            options = _plan_access(convolution, deformation, columns).options
            options |= {"VECTORED": 0, "EXACT": int(deterministic)}
            launch = load_kernel(
                "convolution/deform_conv2d_backward_input", "input_gradient", **options
            )
            _launch_on_samples(
                launch, convolution, deformation, block, columns, lanes, columns,
                totals[block.images], None if peaks is None else peaks[block.images], summing,
            )  # fmt: skip
            if not summing.is_measuring:
                fill_deformation_gradients(block, columns)

    if grad_input is None:
        for block, columns in column_gradients():
            fill_deformation_gradients(block, columns)
    else:
        terms = math.prod(convolution.size) * convolution.window.taps
        sums = accumulate_gradient(
            add_input_gradient, images, as_nhwc(images).shape, images.dtype, terms, deterministic
        )
        copy_images(as_nchw(sums, True), grad_input, None)
