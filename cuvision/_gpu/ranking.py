"""Launches ``ranking.cu``."""

import cupy
import numpy as np

from cuvision._core.devices import contiguous, converted, new_array
from cuvision._core.dtypes import INDEX, Array, DType, ranking_dtype
from cuvision._gpu.loader import blocks_for, load_kernel, steps_of, type_name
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
    options, count = score_options(scores.dtype), len(scores)
    counts = count <= MOST_TO_COUNT
    name, per_block = (
        ("rank_by_counting", _SCORES_PER_BLOCK) if counts else ("write_keys", _THREADS)
    )
    written = new_array(scores, (count,), INDEX if counts else np.dtype(options["KEY"]))
    load_kernel("ranking", name, **options)(
        (blocks_for(count, per_block),), (_THREADS,), scores, *steps_of(scores), count, written
    )
    if counts:
        return written
    plan = scores.plan
    return plan.adopt(plan.call(cupy.argsort, written), (count,), INDEX)  # the sort is stable


def label_keys(labels: Array) -> Array:
    """A contiguous int64 for each label, which only equal labels share."""
    if labels.dtype.kind in "iub":
        return contiguous(converted(labels, INDEX))
    keys = new_array(labels, labels.shape, INDEX)
    launch = load_kernel("ranking", "write_label_keys", **score_options(labels.dtype))
    launch(
        (blocks_for(len(keys), _THREADS),), (_THREADS,), labels, *steps_of(labels), len(keys), keys
    )
    return keys
