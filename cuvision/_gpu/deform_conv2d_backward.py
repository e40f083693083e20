"""Launches ``deform_conv2d_backward_input.cu`` and ``deform_conv2d_backward_samples.cu``."""

import math

from cuvision._core.blocks import Block
from cuvision._core.convolutions import ColumnGradients, Convolution, Deformation, runs_of
from cuvision._core.dtypes import Array
from cuvision._core.images import as_planes
from cuvision._core.staging import pixels_of
from cuvision._gpu.copy_images import copy_images
from cuvision._gpu.deformation import launch_on_samples, plan_reading, with_steps
from cuvision._gpu.images import lanes_for
from cuvision._gpu.loader import load_kernel
from cuvision._gpu.sums import Summing, summed


def deform_conv2d_backward(
    column_gradients: ColumnGradients,
    convolution: Convolution,
    deformation: Deformation,
    of_input: Array | None,
    of_deformation: Deformation,
    deterministic: bool,
) -> None:
    """Fill those gradients that are not None. The images are dense and channels-last.

    They may lie in the memory of a planar `of_input`, which must therefore be written last.
    """
    images = convolution.images

    def differentiate(block: Block, columns: Array) -> None:
        if all(gradient is None for gradient in of_deformation):
            return
        options, _, lanes = plan_reading(convolution, deformation, columns, *of_deformation)
        launch_on_samples(
            load_kernel("deform_conv2d_backward_samples", "sample_gradients", **options),
            convolution, deformation, block, columns, lanes, images[block.images], columns,
            *with_steps(of_deformation.within(block)),
        )  # fmt: skip

    def add(like: Array, totals: Array, peaks: Array | None, summing: Summing) -> None:
        lanes = lanes_for(runs_of(convolution, deformation).length)
        for block, columns in column_gradients():
            options = plan_reading(convolution, deformation, columns).options
            options |= {"VECTORED": 0, "EXACT": int(deterministic)}
            launch_on_samples(
                load_kernel("deform_conv2d_backward_input", "input_gradient", **options),
                convolution, deformation, block, columns, lanes, columns, totals[block.images],
                None if peaks is None else peaks[block.images], summing,
            )  # fmt: skip
            if not summing.is_measuring:
                differentiate(block, columns)

    if of_input is None:
        for block, columns in column_gradients():
            differentiate(block, columns)
    else:
        terms = math.prod(convolution.size) * convolution.window.taps
        sums = summed(add, images, pixels_of(images).shape, images.dtype, terms, deterministic)
        copy_images(as_planes(sums, True), of_input, None)
