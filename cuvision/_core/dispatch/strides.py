"""The shapes and strides of views, worked out with no array. Strides are in bytes."""

import math
from typing import Any, TypeAlias

Axes: TypeAlias = tuple[int, ...]


def c_strides(shape: Axes, itemsize: int) -> Axes:
    strides = []
    for length in reversed(shape):
        strides.append(itemsize)
        itemsize *= length
    return tuple(reversed(strides))


def is_c_contiguous(shape: Axes, strides: Axes, itemsize: int) -> bool:
    for length, stride in zip(reversed(shape), reversed(strides), strict=True):
        if length != 1 and stride != itemsize:
            return 0 in shape
        itemsize *= length
    return True


def indexed(shape: Axes, strides: Axes, index: Any) -> tuple[Axes, Axes, int]:
    """The shape, strides and offset of a view. `index` has integers, slices, None and Ellipsis."""
    entries = index if isinstance(index, tuple) else (index,)
    lengths, steps, offset, axis = [], [], 0, 0
    for entry in entries:
        if entry is None:
            lengths.append(1)
            steps.append(0)
        elif entry is Ellipsis:
            stop = axis + len(shape) - (len(entries) - 1 - entries.count(None))
            lengths += shape[axis:stop]
            steps += strides[axis:stop]
            axis = stop
        else:
            picked = range(shape[axis])[entry]
            if isinstance(picked, range):
                lengths.append(len(picked))
                steps.append(strides[axis] * picked.step)
                picked = picked.start if picked else 0
            offset += picked * strides[axis]
            axis += 1
    return (*lengths, *shape[axis:]), (*steps, *strides[axis:]), offset


def with_unknown_length(shape: Axes, size: int) -> Axes:
    """`shape` with its -1, if it has one, replaced so that it holds `size` elements."""
    if -1 in shape:
        known = -math.prod(shape)
        shape = tuple(size // known if length == -1 else length for length in shape)
    assert math.prod(shape) == size, f"cannot reshape {size} elements to {shape}"
    return shape


def reshaped(shape: Axes, strides: Axes, new_shape: Axes, itemsize: int) -> Axes | None:
    """The strides of a view with `new_shape`, or None if that takes a copy."""
    if 0 in shape:
        return c_strides(new_shape, itemsize)
    # Merge the axes that step through memory as one would. The innermost run ends up last.
    runs: list[tuple[int, int]] = []
    for length, stride in zip(shape, strides, strict=True):
        if length != 1:
            is_joined = runs and runs[-1][1] == length * stride
            runs.append((runs.pop()[0] * length if is_joined else length, stride))
    new_strides, left, stride = [], 1, itemsize
    for length in reversed(new_shape):
        if left == 1 and length != 1:
            left, stride = runs.pop()
        if left % length:
            return None
        new_strides.append(stride)
        left, stride = left // length, stride * length
    return tuple(reversed(new_strides))


def byte_range(shape: Axes, strides: Axes, itemsize: int) -> tuple[int, int]:
    """The [start, stop) bytes that a non-empty array spans, relative to its first element."""
    extents = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    return sum(min(e, 0) for e in extents), sum(max(e, 0) for e in extents) + itemsize
