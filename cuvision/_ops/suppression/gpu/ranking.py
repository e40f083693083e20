"""Launches ``ranking.cu``."""

import cupy
import numpy as np

from cuvision._core.devices import contiguous, converted, new_array
from cuvision._core.dtypes import INDEX, Array, DType, ranking_dtype
from cuvision._gpu.loader import ceil_div, element_strides, load_kernel, type_name
from cuvision._gpu.sources import constant

# Counting is quadratic, but it is one launch with no workspace. A library sort takes several.
MAX_TO_COUNT = 8192

_THREADS = constant("suppression/ranking", "THREADS")
_SCORES_PER_BLOCK = constant("suppression/ranking", "SCORES_PER_BLOCK")


def score_options(scores: DType) -> dict[str, str]:
    return {"SCORE": type_name(scores), "KEY": "uint64" if scores.itemsize == 8 else "uint32"}


def rank(scores: Array) -> Array:
    """The indices of `scores`, best first."""
    scores = converted(scores, ranking_dtype(scores.dtype))
    options, count = score_options(scores.dtype), len(scores)
    by_counting = count <= MAX_TO_COUNT
    name, per_block = (
        ("rank_by_counting", _SCORES_PER_BLOCK) if by_counting else ("write_keys", _THREADS)
    )
    written = new_array(scores, (count,), INDEX if by_counting else np.dtype(options["KEY"]))
    load_kernel("suppression/ranking", name, **options)(
        (ceil_div(count, per_block),), (_THREADS,), scores, *element_strides(scores), count, written
    )
    if by_counting:
        return written
    plan = scores.plan
    return plan.adopt(plan.call(cupy.argsort, written), (count,), INDEX)  # the sort is stable


def label_keys(labels: Array) -> Array:
    """Contiguous int64 keys for the labels. Two keys are equal only if their labels are."""
    if labels.dtype.kind in "iub":
        return contiguous(converted(labels, INDEX))
    keys = new_array(labels, labels.shape, INDEX)
    launch = load_kernel("suppression/ranking", "write_label_keys", **score_options(labels.dtype))
    launch(
        (ceil_div(len(keys), _THREADS),),
        (_THREADS,),
        labels,
        *element_strides(labels),
        len(keys),
        keys,
    )
    return keys
