"""The gradient of deformable attention's value.

A task owns a vector of channels of one head of one image, and adds the queries into a slab in their
order. So the bits do not depend on the threads.
"""

import itertools
from collections.abc import Iterator

from cuvision._core.allocation import aligned_empty
from cuvision._core.attention import Attention
from cuvision._core.devices import new_result
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._cpu.attention import describe_samples, load_grad, new_scratch, place_query
from cuvision._cpu.channel_taps import add_taps
from cuvision._cpu.channels import ALL_SLABS_BYTES, lanes_for, write_tile
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Output, Static, kernel
from cuvision._cpu.memory import clear, peek, prefetch
from cuvision._cpu.taps import LOCATIONS
from cuvision._cpu.threads import share, threads_for

_QUERIES_AHEAD = 4  # a head's share of one query is too far from the next for hardware to follow


def ms_deform_attn_backward_value(grads: Array, attention: Attention, deterministic: bool) -> Array:
    """From [B, Q, heads, D] `grads`."""
    value, sizes, locations, weights = attention
    (batch, pixels, heads, channels), real = value.shape, compute_dtype(value.dtype)
    gradient = new_result(grads, value.shape, value.dtype)
    samples, lanes = weights.shape[2] // heads, lanes_for(channels)
    axes = describe_samples(sizes, attention.points, 1, 1)

    def worker(mine: Iterator[tuple[int, int, int]]) -> None:
        slab, scratch = aligned_empty((pixels, lanes), real), new_scratch(axes, real)
        for image, head, channel in mine:
            own, chosen = (
                slice(head * samples, (head + 1) * samples),
                slice(channel, channel + lanes),
            )
            _add_queries(
                grads[:, :, head, chosen], locations[:, :, own], weights[:, :, own], image, axes,
                *scratch, slab, gradient[:, :, head, chosen].transpose(0, 2, 1), lanes,
            )  # fmt: skip

    threads = threads_for(weights.size * (0.5 * channels + 2) + 0.3 * value.size)
    room = (ALL_SLABS_BYTES // real.itemsize + value.size) // (pixels * lanes)
    parts = list(itertools.product(range(batch), range(heads), range(0, channels, lanes)))
    share(worker, parts, max(min(threads, room), 1))
    return gradient


@kernel
def _add_queries(
    grads: Input,
    locations: Input,
    attention: Input,
    batch: int,
    axes: DenseInput,
    points: DenseOutput,
    offsets: DenseOutput,
    weights: DenseOutput,
    slab: DenseOutput,
    planes: Output,
    lanes: Static,
) -> None:
    """Write one image of [B, channels, S] `planes`, from one head's arrays."""
    _, queries, count = grads.shape
    tables, pixels = (offsets, weights), (0, len(slab))
    clear(slab)
    for query in range(queries):
        for half in range(2):
            prefetch(grads, (batch, query + _QUERIES_AHEAD, half * (count // 2)))
            prefetch(locations, (batch, query + _QUERIES_AHEAD, half * (LOCATIONS // 2), 0))
        prefetch(attention, (batch, query + _QUERIES_AHEAD, 0))
        place_query(locations, batch, query, axes, points, tables)
        grad = load_grad(grads, batch * grads.strides[0] + query * grads.strides[1], count, lanes)
        for sample in range(attention.shape[2]):
            share_of_grad = grad * peek(attention, (batch, query, sample))
            add_taps(share_of_grad, tables, sample, slab, pixels, 2, 2, lanes)
    write_tile(slab, (len(slab), count), planes, batch * planes.strides[0], lanes)
