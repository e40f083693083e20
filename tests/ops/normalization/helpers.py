"""Operands for batch normalisation, and a check of all that it gives."""

import numpy as np

from cuvision import nn
from tests.ops.normalization.reference.batch_norm import (
    batch_norm,
    batch_norm_gradients,
    running_statistics,
)
from tests.support.helpers import assert_gradients, assert_sums, in_layout, noise


def batch_norm_operands(shape=(3, 5, 4, 7), dtype="f4", parameters=None):
    mean, variance, weight, bias = noise(4, shape[1], dtype=parameters or dtype)
    return {
        "input": noise(*shape, dtype=dtype, seed=1),
        "running_mean": mean,
        "running_var": (np.abs(variance) + 0.25).astype(mean.dtype),
        "weight": weight,
        "bias": bias,
    }


def check_batch_norm(backend, arguments, training, layout="NCHW", view=np.asarray):
    input, *parameters = arguments.values()
    given = [None if a is None else view(a.copy()) for a in (in_layout(input, layout), *parameters)]
    grads, settings = noise(*input.shape, dtype=input.dtype), (training, 0.25, 1e-3)
    record = backend.call(
        nn.batch_norm_backward, view(in_layout(grads, layout)), *given, *settings, layout=layout
    )
    expected = batch_norm_gradients(grads, input, *parameters, *settings)
    assert_gradients(record, expected, arguments, layout)

    running = backend.put(given[1:3])
    result = backend.call(
        lambda input, *rest: nn.batch_norm(input, *running, *rest, *settings, layout=layout),
        given[0], *given[3:],
    )  # fmt: skip
    assert_sums(result, in_layout(batch_norm(input, *parameters, *settings), layout), input.dtype)
    if parameters[0] is not None:
        expected = running_statistics(input, *parameters[:2], 0.25 * training)
        for statistic, wanted in zip(running, expected, strict=True):
            assert_sums(backend.get(statistic), wanted, parameters[0].dtype)
