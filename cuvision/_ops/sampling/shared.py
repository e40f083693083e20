"""What `grid_sample` shares with the ops on frames: dtypes, results, and the call to a backend."""

from typing import Any, NamedTuple

from cuvision._core.batch_views import merge_axes
from cuvision._core.devices import assign, backend_for, new_array, new_result
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import FLOAT32, Array, DType, compute_dtype_for, is_float
from cuvision._core.images import check_data, check_result_dtype, named_dtype
from cuvision._core.outputs import take_output
from cuvision._ops.sampling.labels import is_label_dtype, take_label_fill, working_dtype
from cuvision._ops.sampling.modes import ZEROS, Sampling
from cuvision._ops.sampling.pixel_transform import PixelTransform, take_pixel_transform


def check_pixels(op: str, images: Array, sampling: Sampling, shape: tuple[int, ...]) -> None:
    """Raise if an empty image is sampled with a padding other than "zeros".

    `shape` is the [N, ...] shape of the locations.
    """
    if sampling.padding != ZEROS and 0 in images.shape[2:] and 0 not in shape:
        raise ValueError(
            f"{op}: input must have pixels unless padding_mode='zeros', "
            f"got a size of {images.shape[2:]}"
        )


class Storing(NamedTuple):
    """How sampled values are transformed and stored in the result."""

    transform: PixelTransform
    dtype: DType
    has_fixed_dtype: bool  # if not, `out` may set the result's dtype


def check_storing(
    op: str, images: Array, is_nearest: bool, dtype: Any, fill: Any, scale: Any = None,
    offset: Any = None,
) -> Storing:  # fmt: skip
    """Check the dtype of [N, C, ...] `images`, and the arguments that set the result's values."""
    own, is_rescaled = images.dtype, scale is not None or offset is not None
    read_as = own
    if not is_label_dtype(own):
        check_data(op, "input", images, takes_integers=True)
    elif not is_nearest:
        raise TypeError(
            f"{op}: input must be of floats, uint8 or uint16 to be interpolated, got {own}; "
            'for a label map pass mode="nearest", or else convert it with astype'
        )
    elif not is_rescaled and (dtype is None or named_dtype(op, dtype) == own):
        return Storing(take_label_fill(op, images, fill), own, True)
    else:
        _check_not_other_labels(op, own, dtype, is_rescaled)
        read_as = working_dtype(own)
    if dtype is None and is_rescaled and not is_float(own):
        result = FLOAT32
    else:
        result = own if dtype is None else check_result_dtype(op, "dtype", dtype)
    transform = take_pixel_transform(op, images, compute_dtype_for(read_as), fill, scale, offset)
    return Storing(transform, result, dtype is not None)


def _check_not_other_labels(op: str, own: DType, dtype: Any, is_rescaled: bool) -> None:
    wanted = None if dtype is None or is_rescaled else named_dtype(op, dtype)
    if wanted is not None and is_label_dtype(wanted):
        raise TypeError(
            f"{op}: dtype must be the label map's own, {own}, or a type of pixels, got {wanted}; "
            "convert the result with astype"
        )


def take_result(op: str, spec: ArraySpec, storing: Storing, out: Any, **read: Any) -> Array:
    """A new result, or `out` once it is checked.

    `read` has the op's input arrays by name, with the images first. `out` must not overlap any
    input on the same device.
    """
    images = next(iter(read.values()))
    if out is None:
        return new_result(images, spec.shape, spec.dtype)
    read |= storing.transform._asdict()
    on_device = {name: other for name, other in read.items() if type(other) is type(images)}
    required = spec.dtype if storing.has_fixed_dtype else None
    return take_output(op, out, spec.shape, required, **on_device)


def resample(
    op: str, images: Array, source: Any, sampling: Sampling, transform: PixelTransform, out: Array
) -> None:
    """Call the backend to fill `out`, which is not empty, from a grid or from matrices.

    Backends see locations as rows and columns, so a volume's depth is merged into its rows.
    """
    transform = transform.under(sampling.padding)
    if not images.size:
        images = _filled_pixels(images, transform.fill)
    launch = getattr(backend_for(images, f"sampling.{op}"), op)
    rows = out if out.ndim == 4 else merge_axes(out, 2)
    if rows is not None:
        launch(images, source, sampling, transform, rows)
        return
    dense = new_array(out, out.shape, out.dtype)
    launch(images, source, sampling, transform, merge_axes(dense, 2))
    out[...] = dense


def _filled_pixels(images: Array, fill: float | Array) -> Array:
    """One-pixel images of `fill`, to replace empty images, so that every sample gives `fill`."""
    size = [1] * (images.ndim - 2)
    pixels = new_array(images, (*images.shape[:2], *size), compute_dtype_for(images.dtype))
    assign(pixels.swapaxes(1, -1), fill)
    return pixels
