"""Running a kernel over each box of a batch."""

import functools
from collections.abc import Callable
from typing import Any

from cuvision._core.allocation import aligned_empty
from cuvision._core.dtypes import Array, DType
from cuvision._cpu.threads import spread

_COST_PER_NUMBER = 0.6  # nanoseconds


def map_rows(
    kernel: Callable[..., None], boxes: Array, row: tuple[int, ...], dtype: DType, *options: Any
) -> Array:
    """[..., *row] results of ``kernel(boxes, out, *options, start, stop)``, which sees [N, K]."""
    result = aligned_empty((*boxes.shape[:-1], *row), dtype)
    rows, out = boxes.reshape(-1, boxes.shape[-1]), result.reshape(-1, *row)
    spread(
        functools.partial(kernel, rows, out, *options), 0, len(rows), rows.size * _COST_PER_NUMBER
    )
    return result
