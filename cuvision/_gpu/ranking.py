"""Launches ``ranking.cu``."""

import cupy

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
    scores = scores.astype(ranking_dtype(scores.dtype), copy=False)
    count, (step,) = len(scores), steps_of(scores)
    options = score_options(scores.dtype)
    if count <= MOST_TO_COUNT:
        order = cupy.empty(count, INDEX)
        launch = load_kernel("ranking", "rank_by_counting", **options)
        launch((blocks_for(count, _SCORES_PER_BLOCK),), (_THREADS,), scores, step, count, order)
        return order
    keys = cupy.empty(count, options["KEY"])
    launch = load_kernel("ranking", "write_keys", **options)
    launch((blocks_for(count, _THREADS),), (_THREADS,), scores, step, count, keys)
    return cupy.argsort(keys)  # which is stable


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
