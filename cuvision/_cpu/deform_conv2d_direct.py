"""A deformable convolution of one group, with no BLAS.

BLAS's threads spin between products, so ours could not sample beside them. Here each thread samples
a few pixels' columns, and multiplies them while they are in its cache.
"""

from collections.abc import Iterator

from cuvision._core.allocation import aligned_empty
from cuvision._core.blocks import Block, blocks_of
from cuvision._core.convolutions import Convolution, Deformation
from cuvision._core.dtypes import Array
from cuvision._core.images import as_planes
from cuvision._core.staging import filling
from cuvision._core.windows import POINT
from cuvision._cpu.conv2d_direct import arrange_filters, convolve_block
from cuvision._cpu.deform_conv2d import column_sampler
from cuvision._cpu.threads import share, threads_for

_BLOCK_BYTES = 2 << 20


def deform_conv2d_direct(
    convolution: Convolution, deformation: Deformation, bias: Array | None, out: Array
) -> None:
    """The images are dense, channels-last and of the compute type."""
    images, weight, _, size = convolution
    filters, terms = arrange_filters(weight, bias, 1, images.dtype), weight[0].size
    threads = threads_for(0.03 * out.size * terms)
    fitting = _BLOCK_BYTES // ((terms + len(weight)) * images.itemsize)
    pixels = max(min(fitting, -(-out[:, 0].size // threads)), 1)

    def worker(mine: Iterator[Block]) -> None:
        memory = aligned_empty((pixels, terms), images.dtype)
        for block in mine:
            count, rows, length = block.lengths
            columns = memory[: count * rows * length].reshape(count, rows, length, terms)
            column_sampler(convolution, deformation, block, columns[None])(0, count * rows * length)
            with filling(out[block], images.dtype) as room:
                convolve_block(as_planes(columns, True), POINT, filters, room)

    share(worker, list(blocks_of(len(images), size, pixels)), threads)
