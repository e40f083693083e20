"""Bringing several arrays to the host, at one sync."""

from collections.abc import Sequence

import cupy
import cupyx

from cuvision._core.dtypes import Array


def download(arrays: Sequence[Array]) -> list[Array]:
    """NumPy copies of CuPy arrays that are all on one device."""
    with arrays[0].device:
        # Only a copy to pinned memory leaves the host free to queue the next one.
        pinned = [cupyx.empty_pinned(array.shape, array.dtype) for array in arrays]
        for array, target in zip(arrays, pinned, strict=True):
            if array.size:
                array.get(out=target, blocking=False)
        cupy.cuda.get_current_stream().synchronize()
    return [target.copy() for target in pinned]  # pinned memory is too scarce to hand out
