"""What `grid_sample` and `warp` share once their arguments are checked."""

from typing import Any

from cuvision._core.batches import joined
from cuvision._core.devices import assign, backend_for, new_array, new_result
from cuvision._core.dtypes import Array, compute_dtype
from cuvision._core.images import as_planes, check_layout, check_result_dtype, result_shape
from cuvision._core.outputs import take_output
from cuvision._core.sampling import ZEROS, Sampling
from cuvision._core.tones import Tones


def check_pixels(op: str, images: Array, sampling: Sampling, shape: tuple[int, ...]) -> None:
    """Only "zeros" can pad an image that has no pixels. `shape` is that of the locations."""
    if sampling.padding != ZEROS and 0 in images.shape[2:] and 0 not in shape:
        raise ValueError(
            f"{op}: input must have pixels unless padding_mode='zeros', "
            f"got a size of {images.shape[2:]}"
        )


def take_result(
    op: str,
    images: Array,
    shape: tuple[int, ...],
    layout: str | None,
    out_layout: str | None,
    dtype: Any,
    out: Any,
    tones: Tones,
    **source: Array,
) -> tuple[Array, Array]:
    """The result for [N, ...] locations, and the same with its channels second.

    `out` must not overlap the images, the tones or the `source` of the coordinates.
    """
    chosen = layout if out_layout is None else out_layout
    channels_last = check_layout(op, "out_layout", chosen, images.ndim)
    shape = result_shape(shape[0], images.shape[1], shape[1:], channels_last)
    if dtype is not None:
        dtype = check_result_dtype(op, "dtype", dtype)
    if out is None:
        result = new_result(images, shape, images.dtype if dtype is None else dtype)
    else:
        others = source | tones._asdict()
        beside = {name: other for name, other in others.items() if type(other) is type(images)}
        result = take_output(op, out, shape, dtype, input=images, **beside)
    return result, as_planes(result, channels_last)


def resample(
    op: str, images: Array, source: Any, sampling: Sampling, tones: Tones, planes: Array
) -> None:
    """Fill `planes` from the `source` of coordinates that the op's backend takes.

    Backends see locations as rows and columns: a volume's layers lie one below another.
    """
    if not planes.size:
        return
    if not images.size:
        images = _filled_pixels(images, tones.fill)
    rows = planes if planes.ndim == 4 else joined(planes, 2)
    if rows is not None:
        backend_for(images, op)(images, source, sampling, tones, rows)
        return
    dense = new_array(planes, planes.shape, planes.dtype)
    resample(op, images, source, sampling, tones, dense)
    planes[...] = dense


def _filled_pixels(images: Array, fill: float | Array) -> Array:
    """For images with no pixels, one each that samples as the outside does."""
    size = [1] * (images.ndim - 2)
    pixels = new_array(images, (*images.shape[:2], *size), compute_dtype(images.dtype))
    assign(pixels.swapaxes(1, -1), fill)
    return pixels
