"""The sliding window of a convolution or a pooling. Its twin is in ``windows.cuh``."""

from typing import Any, NamedTuple, TypeAlias

from cuvision._core.checks import check_integer
from cuvision._core.image_blocks import Block

Pair: TypeAlias = tuple[int, int]
Padding: TypeAlias = tuple[int, int, int, int]  # top, left, bottom, right

# The limit on a padded axis, a window and a stride, so that the sum of any two fits 32 bits.
LENGTH_LIMIT = 2**30


class Window(NamedTuple):
    """Tap k of the result's row r reads row ``r * row_stride - top + k * row_dilation``.

    `rows` and `columns` count taps: a window does not hold the result's size. The paddings `top`
    and `left` may be negative.
    """

    rows: int
    columns: int
    row_stride: int
    column_stride: int
    row_dilation: int
    column_dilation: int
    top: int
    left: int

    @property
    def taps(self) -> int:
        return self.rows * self.columns

    @property
    def strides(self) -> Pair:
        return self.row_stride, self.column_stride

    @property
    def spans(self) -> Pair:
        return span_of(self.rows, self.row_dilation), span_of(self.columns, self.column_dilation)

    def relative_to(self, read: Block, written: Block) -> "Window":
        """This window, in coordinates local to a block of the input and a block of the result."""
        return Window(
            *self[:6],
            self.top + read.rows.start - written.rows.start * self.row_stride,
            self.left + read.columns.start - written.columns.start * self.column_stride,
        )

    def input_block(self, written: Block, input_size: tuple[int, ...]) -> Block:
        """The block of the input that a block of the result reads. It is never empty."""
        axes = zip(written[2:], self.strides, self[6:], self.spans, input_size, strict=True)
        cuts = [
            _clamp(part.start * stride - before, (part.stop - 1) * stride - before + span, length)
            for part, stride, before, span, length in axes
        ]
        return Block(*written[:2], *cuts)

    def output_block(self, read: Block, result_size: tuple[int, ...]) -> Block:
        """The block of the result that reads a block of the input. It is never empty."""
        axes = zip(read[2:], self.strides, self[6:], self.spans, result_size, strict=True)
        cuts = [
            _clamp(
                (part.start + before - span) // stride + 1, -(-(part.stop + before) // stride), size
            )
            for part, stride, before, span, size in axes
        ]
        return Block(*read[:2], *cuts)


POINTWISE = Window(1, 1, 1, 1, 1, 1, 0, 0)


def _clamp(start: int, stop: int, length: int) -> slice:
    """``slice(start, stop)``, clamped to an axis of `length` and to at least one element."""
    start = min(max(start, 0), length - 1)
    return slice(start, min(max(stop, start + 1), length))


def span_of(taps: int, dilation: int) -> int:
    return (taps - 1) * dilation + 1


def check_pair(op: str, name: str, value: Any, lowest: int = 1) -> Pair:
    """A (rows, columns) pair, from two integers or from one, which may be in a sequence."""
    values = integers_in(op, name, value, lowest)
    if len(values) not in (1, 2):
        raise ValueError(f"{op}: {name} must be an integer or (rows, columns), got {value!r}")
    return values[0], values[-1]


def integers_in(op: str, name: str, value: Any, lowest: int) -> list[int]:
    is_sequence = isinstance(value, tuple | list) or getattr(value, "ndim", 0) > 0
    values = value if is_sequence else [value]
    return [check_integer(op, name, entry, lowest, LENGTH_LIMIT - 1) for entry in values]


def make_window(
    op: str,
    input_size: tuple[int, ...],
    taps: Pair,
    stride: Pair,
    padding: Padding,
    dilation: Pair,
    rounds_up: bool = False,
) -> tuple[Window, Pair]:
    """Check that a window fits the padded input. Return the `Window` and the result's size."""
    window = Window(*taps, *stride, *dilation, *padding[:2])
    padded = input_size[0] + sum(padding[::2]), input_size[1] + sum(padding[1::2])
    spans = window.spans
    if max(*padded, *spans) >= LENGTH_LIMIT:
        raise ValueError(
            f"{op}: the padded input and the dilated kernel must be under 2**30 on each side, "
            f"got {padded} and {spans}"
        )
    counts = []
    for axis in range(2):
        last = (padded[axis] - spans[axis] + (stride[axis] - 1 if rounds_up else 0)) // stride[axis]
        # When rounding up, drop a last window that would start in the bottom or right padding.
        starts_outside = rounds_up and last * stride[axis] >= input_size[axis] + padding[axis]
        counts.append(last if starts_outside else last + 1)
    if min(counts) < 1:
        raise ValueError(
            f"{op}: the kernel must fit the padded input, got {spans} with dilation for {padded}; "
            "add padding"
        )
    return window, (counts[0], counts[1])
