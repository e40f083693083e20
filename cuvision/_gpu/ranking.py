"""Launches ``ranking.cu``."""

import cupy
import numpy as np

from cuvision._core.devices import converted
from cuvision._core.dtypes import INDEX, Array, DType, ranking_dtype
from cuvision._gpu.loader import Launch, blocks_for, load_kernel, steps_of, type_name
from cuvision._gpu.plans import planned
from cuvision._gpu.sources import constant

# Counting is quadratic, but it is one launch with no workspace where a library sort is several.
MOST_TO_COUNT = 8192

_THREADS = constant("ranking", "THREADS")
_SCORES_PER_BLOCK = constant("ranking", "SCORES_PER_BLOCK")


def score_options(scores: DType) -> dict[str, str]:
    return {"SCORE": type_name(scores), "KEY": "uint64" if scores.itemsize == 8 else "uint32"}


def rank(scores: Array) -> Array:
    """The indices of `scores`, best first."""
    scores = converted(scores, ranking_dtype(scores.dtype))
    counts = len(scores) <= MOST_TO_COUNT
    launch, dtype = _plan(scores, counts)
    written = cupy.ndarray(len(scores), dtype)
    launch(scores, written)
    return written if counts else cupy.argsort(written)  # which is stable


@planned
def _plan(scores: Array, counts: bool) -> tuple[Launch, DType]:
    """The launch that writes the order itself or else keys to sort, and the type of those."""
    options, count = score_options(scores.dtype), len(scores)
    name, per_block = (
        ("rank_by_counting", _SCORES_PER_BLOCK) if counts else ("write_keys", _THREADS)
    )
    launch = load_kernel("ranking", name, **options).bind(
        (blocks_for(count, per_block),), (_THREADS,), scores, *steps_of(scores), count, None
    )
    return launch, INDEX if counts else np.dtype(options["KEY"])


def label_keys(labels: Array) -> Array:
    """A contiguous int64 for each label, which only equal labels share."""
    if labels.dtype.kind in "iub":
        return labels.astype(INDEX, order="C", copy=False)
    keys = cupy.empty(len(labels), INDEX)
    launch = load_kernel("ranking", "write_label_keys", **score_options(labels.dtype))
    launch(
        (blocks_for(len(keys), _THREADS),), (_THREADS,), labels, *steps_of(labels), len(keys), keys
    )
    return keys
