"""Every value of a half type, through a kernel and back."""

import numpy as np

import cuvision


def check_every_half(backend, dtype):
    """Each value is copied exactly, and points between neighbours round as NumPy rounds them."""
    values = np.arange(2**16, dtype=np.uint16).view(dtype)
    pairs = np.stack([values, np.roll(values, -1)], axis=1)[None, :, None]
    with np.errstate(all="ignore"):
        wide = pairs.astype(np.float32)[0, :, 0]
        # A GPU flushes float32 denormals, which is what the smallest bfloat16 values widen to.
        comparable = ~(np.abs(wide) < 1e-36).any(axis=1)
        for mode, weight in [
            ("nearest", 0),
            ("bilinear", 0.25),
            ("bilinear", 0.5),
            ("bilinear", 0.75),
        ]:
            grid = np.float32([[[[2 * weight - 1, 0]]]])
            result = backend.call(cuvision.grid_sample, pairs, grid, mode, align_corners=True)
            exact = wide[:, 0] * (1 - weight) + wide[:, 1] * weight if weight else wide[:, 0]
            expected = exact.astype(dtype).astype(np.float32)
            np.testing.assert_array_equal(
                result.ravel().astype(np.float32)[comparable], expected[comparable]
            )
