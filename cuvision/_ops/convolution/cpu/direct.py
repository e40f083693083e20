"""Direct convolution: the choice of a kernel, and the tasks of the general one."""

from cuvision._core.dtypes import Array, compute_dtype_for
from cuvision._core.image_blocks import Block, blocks_of, even_slices
from cuvision._cpu.channel_vectors import MAX_LANES
from cuvision._cpu.threads import threads_for
from cuvision._cpu.windows import (
    STAGING_COST,
    block_capacity,
    has_dense_channels,
    run_blocks,
)
from cuvision._ops.convolution.cpu.depthwise import convolve_depthwise
from cuvision._ops.convolution.cpu.pixel_tiles import CHUNK, arrange_filters, convolve_block
from cuvision._ops.convolution.params import Convolution

_TERM_COST = 0.025  # nanoseconds per multiply-add
_TASK_COST = 2e6  # tasks this short balance the load, and cost about 1% in Python
_LEAST_PIXELS = 4 * CHUNK  # a task with fewer would wait for its filters to come from memory


def conv2d_direct(
    convolution: Convolution, bias: Array | None, out: Array, multiplies_padding: bool
) -> None:
    """Fill `out`. `multiplies_padding` is unused: it is set only for finite weights."""
    if convolution.is_depthwise:
        convolve_depthwise(convolution, bias, out)
        return
    images, weight, window, _ = convolution = convolution.without_stride()
    inputs, outputs = weight.shape[1], len(weight) // convolution.groups
    filters = arrange_filters(weight, bias, convolution.groups, compute_dtype_for(out.dtype))
    cost = _TERM_COST * out[:, 0].size * filters.panels.size
    threads = threads_for(cost + STAGING_COST * (images.size + out.size))

    def input_block(block: Block, size: tuple[int, ...]) -> Block:
        first, end = block.channels.start // outputs, -(-block.channels.stop // outputs)
        return window.input_block(block, size)._replace(
            channels=slice(first * inputs, end * inputs)
        )

    def work(source: Array, read: Block, target: Array, block: Block) -> None:
        own = filters.for_channels(block.channels, outputs)
        convolve_block(source, window.relative_to(read, block), own, target)

    blocks = _plan_blocks(convolution, filters.lanes, out, cost, threads)
    run_blocks(work, images, input_block, blocks, out, threads)


def _plan_blocks(
    convolution: Convolution, lanes: int, out: Array, cost: float, threads: int
) -> list[Block]:
    """Cut `out` into tasks: by pixels while they have enough, and then by channels."""
    images, groups = convolution.images, convolution.groups
    (count, channels, rows, columns), outputs = out.shape, out.shape[1] // groups
    share = min(_TASK_COST / cost, 1 / threads)  # of the work, for one task
    most_channels = channels
    if groups > 1 and not has_dense_channels(out):  # planes are staged best a few at a time
        most_channels = min(max(MAX_LANES // outputs, 1) * outputs, channels)
    staged_per_pixel = max(images.size, out.size) * most_channels / out.size
    pixels = int(min(
        block_capacity(images, out, threads) / staged_per_pixel,
        max(share * out.size / most_channels + 1, _LEAST_PIXELS),
    ))  # fmt: skip
    pixels = min(max(pixels, 1), count * rows * columns)
    most_channels = min(most_channels, int(share * out.size / pixels) + lanes)
    if most_channels >= outputs:
        cuts = [slice(cut.start * outputs, cut.stop * outputs)
                for cut in even_slices(groups, most_channels // outputs)]  # fmt: skip
    else:
        vectors = even_slices(-(-outputs // lanes), most_channels // lanes)
        cuts = [
            slice(first + cut.start * lanes, first + min(cut.stop * lanes, outputs))
            for first in range(0, channels, outputs)
            for cut in vectors
        ]
    parts = blocks_of(count, (rows, columns), pixels)
    return [part._replace(channels=cut) for part in parts for cut in cuts]
