"""Deformable attention: place the taps of all a query's samples, then sum vectors of channels."""

from cuvision._core.attention import Attention
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._cpu.attention import describe_samples, new_scratch, origin_of, place_query
from cuvision._cpu.channel_taps import sum_taps
from cuvision._cpu.channels import store_run, vector_form
from cuvision._cpu.jit import DenseInput, DenseOutput, Input, Static, kernel
from cuvision._cpu.memory import peek, zero_of
from cuvision._cpu.simd import fma, minimum, splat
from cuvision._cpu.threads import spread


def ms_deform_attn(attention: Attention, out: Array) -> None:
    """Fill [B, Q, heads, D] `out`."""
    value, sizes, locations, weights = attention
    batch, queries, heads, channels = out.shape
    axes = describe_samples(sizes, attention.points, heads, value.strides[1])
    form = vector_form(value.transpose(0, 3, 1, 2))

    def work(start: int, stop: int) -> None:
        scratch = new_scratch(axes, compute_dtype(value.dtype))
        _attend(value, locations, weights, axes, *scratch, out, start, stop, *form)

    spread(work, 0, batch * queries, weights.size * (0.3 * channels + 2))


@kernel
def _attend(
    value: Input,
    locations: Input,
    attention: Input,
    axes: DenseInput,
    points: DenseOutput,
    offsets: DenseOutput,
    weights: DenseOutput,
    out: DenseOutput,
    start: int,
    stop: int,
    lanes: Static,
    form: Static,
) -> None:
    """Queries [start, stop), counted through the batch."""
    _, queries, heads, channels = out.shape
    samples, tables = attention.shape[2] // heads, (offsets, weights)
    for item in range(start, stop):
        batch, query = divmod(item, queries)
        place_query(locations, batch, query, axes, points, tables)
        for head in range(heads):
            for channel in range(0, channels, lanes):
                count = minimum(channels - channel, lanes)
                source = value, origin_of(value, batch, head, channel), (count, value.strides[3])
                total = splat(zero_of(weights), lanes)
                for sample in range(head * samples, (head + 1) * samples):
                    sampled = sum_taps(source, tables, sample, 2, 2, lanes, form)
                    total = fma(sampled, peek(attention, (batch, query, sample)), total)
                store_run(out, (batch, query, head, channel), count, total, lanes)
