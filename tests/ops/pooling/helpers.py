"""Checks of the poolings' results and gradients."""

import numpy as np

from cuvision import nn
from tests.ops.pooling.reference.pool2d import (
    avg_pool2d,
    avg_pool2d_gradient,
    max_pool2d,
    max_pool2d_gradient,
)
from tests.support.helpers import assert_sums, in_layout, noise


def check_maxima(backend, input, *settings, layout="NCHW", view=np.asarray):
    maxima, indices = (in_layout(array, layout) for array in max_pool2d(input, *settings))
    given = view(in_layout(input, layout)), *settings
    alone = backend.call(nn.max_pool2d, *given, layout=layout)
    result, found = backend.call(nn.max_pool2d, *given, return_indices=True, layout=layout)
    for array in (alone, result):
        assert array.dtype == input.dtype
        np.testing.assert_array_equal(array.astype(np.float64), maxima, strict=True)
    np.testing.assert_array_equal(found, indices, strict=True)
    grads = noise(*max_pool2d(input, *settings)[0].shape, dtype=input.dtype)
    gradient = backend.call(
        nn.max_pool2d_backward, view(in_layout(grads, layout)), *given, layout=layout
    )
    assert_sums(
        gradient, in_layout(max_pool2d_gradient(grads, input, *settings), layout), input.dtype
    )


def check_means(backend, input, *settings, layout="NCHW", view=np.asarray):
    expected, given = avg_pool2d(input, *settings), (view(in_layout(input, layout)), *settings)
    result = backend.call(nn.avg_pool2d, *given, layout=layout)
    assert_sums(result, in_layout(expected, layout), input.dtype)
    grads = noise(*expected.shape, dtype=input.dtype)
    gradient = backend.call(
        nn.avg_pool2d_backward, view(in_layout(grads, layout)), *given, layout=layout
    )
    assert_sums(
        gradient, in_layout(avg_pool2d_gradient(grads, input, *settings), layout), input.dtype
    )
