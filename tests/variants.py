"""The compile-time options of each kernel source: all their combinations, or a covering set."""

import itertools
import os

import pytest

from cuvision._core import pooling
from cuvision._core.regions import ALIGN, MAX, MAX_LEVELS, MEAN, ROTATED

FLOATS = ("float32", "float16", "bfloat16", "float64")


def _combinations(**choices):
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


_IMAGES = {"DATA": FLOATS, "INDEX": ("int", "int64"), "VECTORED": (0, 1)}
_REALS = ("float32", "float64")
_SUMS = _IMAGES | {"DATA": _REALS, "VECTORED": (0,)}
_BOXES = _combinations(BOX=FLOATS)
_SHAPES = {"BOX": FLOATS, "WIDTH": (4, 5, 8)}


def _keyed(variants):
    return [
        {**options, "KEY": "uint64" if options["SCORE"].endswith("64") else "uint32"}
        for options in variants
    ]


def _sampled(**choices):
    variants = _combinations(**_IMAGES | {"DATA": (*FLOATS, "uint8")}, **choices)
    return [
        options for options in variants if options["DATA"] != "uint8" or not options["VECTORED"]
    ]


def _is_used(DATA, INDEX, VECTORED, METHOD, LEVELS):
    if DATA == "uint8":
        return METHOD in (ALIGN, ROTATED) and LEVELS == 1 and not VECTORED
    return METHOD == ALIGN or (LEVELS == 1 and not (METHOD == MEAN and VECTORED))


# What a forward's matrix products take, and what a backward's do.
_MULTIPLIED = _combinations(**_IMAGES | {"DATA": ("float32", "float16", "float64")})
_COMPUTED = _combinations(**_IMAGES | {"DATA": _REALS})
_DIRECT = [
    options
    for options in _combinations(**_IMAGES, DEPTHWISE=(0, 1))
    if options["DEPTHWISE"] or not options["VECTORED"]
]

VARIANTS = {
    "batch_norm": _combinations(**_IMAGES, WITH_GRADS=(1, 0)),
    "batch_norm_channels": _combinations(REAL=_REALS),
    "channel_sums": _combinations(**_IMAGES, WITH_GRADS=(1, 0)),
    "conv2d_direct": _DIRECT,
    "conv2d_direct_weight": _DIRECT,
    "copy_images": _combinations(**_SUMS),
    "deform_conv2d": _MULTIPLIED,
    "deform_conv2d_backward_input": _combinations(**_SUMS, EXACT=(0, 1)),
    "deform_conv2d_backward_samples": _COMPUTED,
    "fold": _COMPUTED,
    "pool": _combinations(**_IMAGES, METHOD=(pooling.MAX_WITH_INDICES, pooling.MAX, pooling.MEAN)),
    "pool_backward": _combinations(**_IMAGES, METHOD=(pooling.MAX_WITH_INDICES, pooling.MEAN)),
    "unfold": _MULTIPLIED,
    "winograd": _combinations(**_SUMS),
    "box_area": _BOXES,
    "box_convert": _BOXES,
    "box_iou": [
        options
        for options in _combinations(**_SHAPES, PENALISED=(0, 1))
        if options["WIDTH"] == 4 or not options["PENALISED"]
    ],
    "clip_boxes_to_image": _BOXES,
    "find_candidates": _keyed(_combinations(SCORE=FLOATS)),
    "affine_grid": _combinations(REAL=_REALS, DIMS=(2, 3)),
    "finish_sums": _combinations(DATA=FLOATS),
    "grid_sample": _sampled(TAPS=(4, 2, 1), DIMS=(2, 3)),
    "grid_sample_backward_grid": _sampled(TAPS=(4, 2), DIMS=(2, 3)),
    "grid_sample_backward_input": _combinations(**_SUMS, TAPS=(4, 2, 1), DIMS=(2, 3), EXACT=(0, 1)),
    "ms_deform_attn": _combinations(**_IMAGES),
    "ms_deform_attn_backward_samples": _combinations(**_IMAGES),
    "ms_deform_attn_backward_value": _combinations(**_SUMS, EXACT=(0, 1)),
    "prepare_matrices": _combinations(MATRIX=FLOATS, REAL=_REALS),
    "transform_boxes": _combinations(**_SHAPES),
    "warp": _sampled(TAPS=(4, 2, 1)),
    "join_boxes": _combinations(BOX=FLOATS, REAL=_REALS),
    "masks_to_boxes": _combinations(PIXEL=("uint8", "uint16", "uint32", "uint64"), VECTORED=(0, 1)),
    "multiclass_nms": _keyed(_combinations(**_SHAPES, SCORE=FLOATS)),
    "nms": _combinations(**_SHAPES, LABELLED=(0, 1)),
    "ranking": _keyed(_combinations(SCORE=(*FLOATS, "int64", "uint64"))),
    "remove_small_boxes": _BOXES,
    "roi_backward": _combinations(
        **_IMAGES | {"VECTORED": (0,)}, METHOD=(ALIGN, ROTATED, MAX, MEAN)
    ),
    "roi_forward": [
        options
        for options in _combinations(
            **_IMAGES | {"DATA": (*FLOATS, "uint8")},
            METHOD=(ALIGN, ROTATED, MAX, MEAN),
            LEVELS=(1, MAX_LEVELS),
        )
        if _is_used(**options)
    ],
    "soft_nms": _combinations(**_SHAPES, SCORE=("float32", "float64")),
}


def pairs_in(options):
    return set(itertools.combinations_with_replacement(options.items(), 2))


def _covering(variants):
    """Few variants, chosen greedily, among which every possible pair of options occurs."""
    missing = set().union(*map(pairs_in, variants))
    chosen = []
    while missing:
        chosen.append(max(variants, key=lambda options: len(pairs_in(options) & missing)))
        missing -= pairs_in(chosen[-1])
    return chosen


def covering_set(source):
    return _covering(VARIANTS[source])


def pairwise(**choices):
    """Parametrise a test, each of whose cases compiles a kernel, over every pair of choices."""
    cases = _combinations(**choices)
    cases = cases if os.environ.get("CUVISION_EVERY_CASE") else _covering(cases)
    rows = [tuple(case.values()) for case in cases]
    return pytest.mark.parametrize(
        list(choices), rows, ids=lambda value: getattr(value, "__name__", str(value))
    )


def label(options):
    return "-".join(map(str, options.values()))
