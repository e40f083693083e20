"""Argument checks for `conv2d` and `deform_conv2d`, and the records that their backends receive."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cuvision._core.arrays import take_named_arrays
from cuvision._core.autocast import matrix_dtype
from cuvision._core.devices import contiguous, converted, empty_like
from cuvision._core.dtypes import Array, DType, compute_dtype_for
from cuvision._core.image_blocks import Block
from cuvision._core.images import ImageForm, check_data, check_image_form
from cuvision._core.staging import copy_images, dense
from cuvision._core.windows import (
    POINTWISE,
    Padding,
    Pair,
    Window,
    check_pair,
    integers_in,
    make_window,
    span_of,
)

_OPERANDS = ("input", "weight", "bias")

# Each call starts a new pass over the result, and yields (block, gradient of the block's columns).
ColumnGradients: TypeAlias = Callable[[], Iterator[tuple[Block, Array]]]


class Convolution(NamedTuple):
    images: Array  # [N, C, H, W]
    weight: Array  # [O, C / groups, kh, kw]
    window: Window
    size: Pair  # the result's rows and columns

    @property
    def groups(self) -> int:
        return int(self.images.shape[1] // self.weight.shape[1])

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to multiply."""
        return not (self.images.size and self.weight.size)

    @property
    def interior(self) -> tuple[slice, slice]:
        """The result's rows, and its columns, whose windows lie within the images."""
        window = self.window
        axes = zip(window[6:], window.strides, window.spans, self.images.shape[2:], strict=True)
        rows, columns = (
            slice(max(-(-before // stride), 0), max((length + before - span) // stride + 1, 0))
            for before, stride, span, length in axes
        )
        return rows, columns

    @property
    def has_padding(self) -> bool:
        """Whether any window reaches beyond the images."""
        (rows, columns), (height, width) = self.interior, self.size
        return bool(rows.start or columns.start or rows.stop < height or columns.stop < width)

    @property
    def is_depthwise(self) -> bool:
        return bool(self.weight.shape[:2] == (self.images.shape[1], 1))

    @property
    def direct_groups(self) -> int:
        """The groups that a direct kernel sees.

        Its vectors never span two groups, so depthwise channels count as one group.
        """
        return 1 if self.is_depthwise else self.groups

    def transposed(self) -> "Convolution":
        """The same convolution, with rows and columns exchanged."""
        images, weight, window, (rows, columns) = self
        swapped = Window._make(
            field for pair in zip(window[1::2], window[::2], strict=True) for field in pair
        )
        return Convolution(images.swapaxes(2, 3), weight.swapaxes(2, 3), swapped, (columns, rows))

    def without_stride(self) -> "Convolution":
        """A strided 1×1 convolution as one of stride 1, on a strided view of the images."""
        images, weight, window, size = self
        if window.taps > 1 or window.top or window.left:
            return self
        strided = images[..., :: window.row_stride, :: window.column_stride]
        return Convolution(strided, weight, POINTWISE, size)

    def result_shape(self, form: ImageForm) -> tuple[int, ...]:
        return form.shape(len(self.images), len(self.weight), self.size)


class Deformation(NamedTuple):
    """The offsets and the mask of `deform_conv2d`, or their gradients, which may each be None."""

    offset: Array  # [N, offset groups * taps * 2, rows, columns]
    mask: Array  # [N, offset groups * taps, rows, columns], or None

    def within(self, block: Block) -> "Deformation":
        return Deformation._make(None if array is None else array[block] for array in self)


class ChannelRuns(NamedTuple):
    """The input's channels, cut into equal runs so that none spans two groups or offset groups."""

    length: int  # channels in a run
    per_group: int  # runs in a group
    per_offset_group: int


def channel_runs(convolution: Convolution, deformation: Deformation) -> ChannelRuns:
    images, weight, window, _ = convolution
    group_sizes = weight.shape[1], images.shape[1] * 2 * window.taps // deformation.offset.shape[1]
    length = math.gcd(*group_sizes)
    return ChannelRuns(length, group_sizes[0] // length, group_sizes[1] // length)


def take_operands(op: str, **arguments: Any) -> dict[str, Array]:
    """The arrays by name, leaving out a bias or a mask that is None.

    A weight or a bias that is a list takes the input's dtype.
    """
    present = {
        name: value
        for name, value in arguments.items()
        if value is not None or name not in ("bias", "mask")
    }
    arrays = dict(zip(present, take_named_arrays(op, present), strict=True))
    for name in _OPERANDS:
        if isinstance(present.get(name), list | tuple):
            arrays[name] = converted(arrays[name], arrays["input"].dtype)
        if name in arrays:
            check_data(op, name, arrays[name])
    return arrays


def check_convolution(
    op: str,
    arrays: dict[str, Array],
    stride: Any,
    padding: Any,
    dilation: Any,
    groups: int | None,
    layout: str | None,
) -> tuple[Convolution, ImageForm, DType]:
    """Return the convolution, and the form and dtype of its result.

    If `groups` is None, it is inferred from the channels of the input and of the weight.
    """
    images, form = check_image_form(op, arrays["input"], layout)
    weight = arrays["weight"]
    if weight.ndim != 4 or 0 in weight.shape[2:]:
        raise ValueError(
            f"{op}: weight must be [O, I / groups, kh, kw] with kh and kw of at least 1, "
            f"got {weight.shape}"
        )
    outputs, inputs = weight.shape[:2]
    channels = images.shape[1]
    if groups is None:
        groups = max(channels // max(inputs, 1), 1)
    if inputs * groups != channels:
        raise ValueError(
            f"{op}: weight's second axis times the groups must be input's {channels} channels, "
            f"got {inputs} × {groups} from a weight of {weight.shape}; "
            "weights are [O, I / groups, kh, kw] in every layout"
        )
    if outputs % groups:
        raise ValueError(
            f"{op}: weight's first axis must be a multiple of the {groups} groups, "
            f"got {weight.shape}"
        )
    if "bias" in arrays and arrays["bias"].shape != (outputs,):
        raise ValueError(
            f"{op}: bias must be [{outputs}], one for each output channel, "
            f"got {arrays['bias'].shape}"
        )
    taps = weight.shape[2:]
    stride, dilation = check_pair(op, "stride", stride), check_pair(op, "dilation", dilation)
    padding = _check_padding(op, padding, taps, stride, dilation)
    window, size = make_window(op, images.shape[2:], taps, stride, padding, dilation)
    dtype = matrix_dtype(op, **{name: arrays[name].dtype for name in _OPERANDS if name in arrays})
    return Convolution(images, weight, window, size), form, dtype


def _check_padding(op: str, padding: Any, taps: Pair, stride: Pair, dilation: Pair) -> Padding:
    if not isinstance(padding, str):
        sides = integers_in(op, "padding", padding, 0)
        if len(sides) in (1, 2, 4):
            top, left, bottom, right = sides * (4 // len(sides))
            return top, left, bottom, right
    elif padding == "valid":
        return 0, 0, 0, 0
    elif padding == "same":
        if stride != (1, 1):
            raise ValueError(
                f"{op}: padding='same' needs a stride of 1, got {stride}; "
                "give (top, left, bottom, right) instead"
            )
        rows, columns = map(span_of, taps, dilation)
        return (rows - 1) // 2, (columns - 1) // 2, rows // 2, columns // 2
    raise ValueError(
        f"{op}: padding must be an integer, (rows, columns), (top, left, bottom, right), "
        f"'same' or 'valid', got {padding!r}"
    )


def rounded_to(convolution: Convolution, dtype: DType) -> Convolution:
    """The convolution with its images and weight cast to `dtype`, as `autocast` asks."""
    if convolution.images.dtype == convolution.weight.dtype == dtype:
        return convolution
    images, weight = (_rounded(array, dtype) for array in convolution[:2])
    return convolution._replace(images=images, weight=weight)


def _rounded(array: Array, dtype: DType) -> Array:
    if array.dtype == dtype:
        return array
    copy = empty_like(array, dtype)
    copy_images(array, copy)  # NumPy's cast to float16 takes twenty times as long
    return copy


def take_bias(bias: Array | None, dtype: DType) -> Array | None:
    """The bias as kernels add it: rounded to `dtype`, then dense and in the compute type."""
    if bias is None:
        return None
    bias, compute_dtype = converted(bias, dtype), compute_dtype_for(dtype)
    if type(bias) is np.ndarray or not bias.size:
        return contiguous(converted(bias, compute_dtype))
    # This takes half the host time of CuPy's cast.
    return dense(bias[None, :, None, None], compute_dtype).reshape(-1)


def fill_with_bias(out: Array, bias: Array | None) -> None:
    """Write the result of a convolution that has nothing to multiply."""
    if out.size:
        out[...] = 0 if bias is None else bias[:, None, None]
