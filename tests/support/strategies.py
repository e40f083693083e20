"""Hypothesis strategies that several families share."""

from hypothesis import strategies as st


def pairs(low, high):
    return st.tuples(*[st.integers(low, high)] * 2)
