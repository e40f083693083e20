"""The compile-time options of each kernel source: all their combinations, or a covering set."""

import itertools

FLOATS = ("float32", "float16", "bfloat16", "float64")


def _combinations(**choices):
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


_IMAGES = {"DATA": FLOATS, "INDEX": ("int", "int64"), "VECTORED": (0, 1)}

VARIANTS = {
    "grid_sample": [
        options
        for options in _combinations(**_IMAGES, TAPS=(4, 2, 1), GRID=FLOATS)
        # A grid is of the data's type, or else is cast to the compute type.
        if options["GRID"] == options["DATA"]
        or (options["GRID"] == "float32" and options["DATA"] != "float64")
    ],
    "join_boxes": _combinations(BOX=FLOATS, REAL=("float32", "float64")),
    "nms": _combinations(BOX=FLOATS),
    "ranking": [
        {"SCORE": score, "KEY": "uint64" if score.endswith("64") else "uint32"}
        for score in (*FLOATS, "int64", "uint64")
    ],
    "roi_align": _combinations(**_IMAGES),
}


def pairs_in(options):
    return set(itertools.combinations_with_replacement(options.items(), 2))


def covering_set(source):
    """Few variants, chosen greedily, among which every possible pair of options occurs."""
    missing = set().union(*map(pairs_in, VARIANTS[source]))
    chosen = []
    while missing:
        chosen.append(max(VARIANTS[source], key=lambda options: len(pairs_in(options) & missing)))
        missing -= pairs_in(chosen[-1])
    return chosen


def label(options):
    return "-".join(map(str, options.values()))
