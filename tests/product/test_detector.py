"""A whole two-stage detector gives what it does in torch."""

import json

import ml_dtypes
import numpy as np
import pytest

import cuvision
from tests.product.detector.model import ANCHOR_SIDE, EXPECTED, detect, seeded_arrays


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_the_same_proposals_and_logits_as_torch(backend, dtype):
    expected = json.loads(EXPECTED.read_text("utf-8"))
    arrays = {name: backend.put(array) for name, array in seeded_arrays().items()}
    is_half = dtype != "float32"
    with cuvision.autocast(dtype if is_half else "float16", enabled=is_half):
        found = detect(cuvision.nn, cuvision, backend.xp, arrays)
    assert found["kept"].tolist() == expected["kept"]
    assert found["logits"].dtype.name == dtype
    # The values are near 1. In a half, each of a dozen layers rounds its result.
    tolerance = 6 * float(ml_dtypes.finfo(dtype).eps) if is_half else 1e-5
    for name, scale in [("objectness", 1), ("proposals", ANCHOR_SIDE), ("logits", 1)]:
        values = backend.get(found[name]).astype(np.float64)
        np.testing.assert_allclose(values, expected[name], rtol=0, atol=tolerance * scale)
