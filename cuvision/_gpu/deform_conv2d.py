"""Launches ``deform_conv2d.cu``."""

from cuvision._core.blocks import Block
from cuvision._core.convolutions import Convolution, Deformation
from cuvision._core.dtypes import Array
from cuvision._gpu.deformation import launch_on_samples, plan_reading
from cuvision._gpu.loader import load_kernel


def deform_conv2d(
    convolution: Convolution, deformation: Deformation, block: Block, columns: Array
) -> None:
    """From dense, channels-last images, fill a block's columns."""
    options, _, lanes = plan_reading(convolution, deformation, columns)
    launch_on_samples(
        load_kernel("deform_conv2d", "deform_conv2d", **options), convolution, deformation, block,
        columns, lanes, convolution.images[block.images], columns,
    )  # fmt: skip
