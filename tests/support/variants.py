"""Combinations of choices that each compile a kernel: all of them, or a covering set."""

import itertools
import os

import pytest

FLOAT_NAMES = ("float32", "float16", "bfloat16", "float64")
PIXEL_NAMES = (*FLOAT_NAMES, "uint8", "uint16")
COMPUTE_NAMES = ("float32", "float64")
# The options of images.cuh: for any data, and for sums in the compute type.
IMAGE_OPTIONS = {"DATA": FLOAT_NAMES, "INDEX": ("int", "int64"), "VECTORED": (0, 1)}
SUM_OPTIONS = IMAGE_OPTIONS | {"DATA": COMPUTE_NAMES, "VECTORED": (0,)}


def combinations(**choices):
    return [dict(zip(choices, row, strict=True)) for row in itertools.product(*choices.values())]


def with_integers(**choices):
    """The variants of a kernel that also samples integers, which it never reads as vectors."""
    variants = combinations(**IMAGE_OPTIONS | {"DATA": PIXEL_NAMES}, **choices)
    return [each for each in variants if each["DATA"] in FLOAT_NAMES or not each["VECTORED"]]


def pairs_in(options):
    return set(itertools.combinations_with_replacement(options.items(), 2))


def covering_set(variants):
    """Few variants, chosen greedily, among which every possible pair of options occurs."""
    missing = set().union(*map(pairs_in, variants))
    chosen = []
    while missing:
        chosen.append(max(variants, key=lambda options: len(pairs_in(options) & missing)))
        missing -= pairs_in(chosen[-1])
    return chosen or variants[:1]  # a kernel with no options has one variant


def pairwise(**choices):
    """Parametrise a test, each of whose cases compiles a kernel, over every pair of choices."""
    cases = combinations(**choices)
    cases = cases if os.environ.get("CUVISION_EVERY_CASE") else covering_set(cases)
    rows = [tuple(case.values()) for case in cases]
    return pytest.mark.parametrize(
        list(choices), rows, ids=lambda value: getattr(value, "__name__", str(value))
    )


def label(options):
    return "-".join(map(str, options.values()))


def channels_for(options):
    """A number of channels that leads to a variant's VECTORED."""
    return 8 if options.get("VECTORED") else 5


def is_wide(options):
    """Whether a variant has 64-bit values or indices."""
    return "float64" in options.values() or options.get("INDEX") == "int64"
