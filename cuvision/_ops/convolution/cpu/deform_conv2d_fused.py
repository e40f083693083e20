"""The forward of a deformable convolution of one group, with no BLAS.

BLAS's threads spin between products, and would take the cores from the threads that sample. Here
each thread samples a few pixels' columns, and multiplies them while they are in its cache.
"""

from collections.abc import Iterator

from cuvision._core.allocation import aligned_empty
from cuvision._core.dtypes import Array
from cuvision._core.image_blocks import Block, blocks_of
from cuvision._core.images import as_nchw
from cuvision._core.windows import POINTWISE
from cuvision._cpu.threads import run_tasks, threads_for
from cuvision._ops.convolution.cpu.deform_conv2d import column_sampler
from cuvision._ops.convolution.cpu.panels import arrange_filters
from cuvision._ops.convolution.cpu.pixel_tiles import convolve_block
from cuvision._ops.convolution.params import Convolution, Deformation

_BLOCK_BYTES = 2 << 20


def deform_conv2d_fused(
    convolution: Convolution, deformation: Deformation, bias: Array | None, out: Array
) -> None:
    """Fill `out`. The images are dense, channels-last and of the compute type."""
    images, weight, _, size = convolution
    filters, _ = arrange_filters(weight, bias, len(weight), images.dtype)
    terms = weight[0].size
    # The columns are an image with a channel for each term, and the filters are 1×1.
    filters = filters._replace(panels=filters.panels.reshape(1, -1, 1, terms, filters.lanes))
    threads = threads_for(0.03 * out.size * terms)
    most_pixels = _BLOCK_BYTES // (terms * images.itemsize)
    pixels = max(min(most_pixels, -(-out[:, 0].size // threads)), 1)

    def worker(blocks: Iterator[Block]) -> None:
        memory = aligned_empty((pixels, terms), images.dtype)
        for block in blocks:
            count, rows, length = block.lengths
            columns = memory[: count * rows * length].reshape(count, rows, length, terms)
            column_sampler(convolution, deformation, block, columns[None])(0, count * rows * length)
            convolve_block(as_nchw(columns, True), POINTWISE, filters, out[block])

    run_tasks(worker, list(blocks_of(len(images), size, pixels)), threads)
