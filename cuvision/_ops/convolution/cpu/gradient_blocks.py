"""The blocks in which the direct kernels sum a weight's gradient."""

from collections.abc import Iterator

from cuvision._core.dtypes import Array
from cuvision._core.image_blocks import blocks_of
from cuvision._core.windows import Window
from cuvision._cpu.threads import PIECE_COST
from cuvision._ops.convolution.cpu.depthwise import MAX_COLUMNS
from cuvision._ops.convolution.params import Convolution

_BLOCK_ELEMENTS = 1 << 23  # bounds the staged copies


def gradient_blocks(
    convolution: Convolution, grads: Array, item_cost: float
) -> Iterator[tuple[Array, Window, Array]]:
    """Cut a weight gradient's sum into (images, window, grads), by the shapes alone.

    A kernel's least item of work takes `item_cost` nanoseconds for each pixel.
    """
    images, _, window, size = convolution
    elements_per_pixel = max(images.size, grads.size) / grads[:, 0].size
    pixels = int(min(PIECE_COST / item_cost, _BLOCK_ELEMENTS / elements_per_pixel))
    for block in blocks_of(
        len(images), size, min(pixels, MAX_COLUMNS) if size[1] > MAX_COLUMNS else pixels
    ):
        read = window.input_block(block, images.shape[2:])
        yield images[read], window.relative_to(read, block), grads[block]
