"""What `conv2d` and `deform_conv2d` take in, and the records that their backends are given."""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from cuvision._core.arrays import take_named_arrays
from cuvision._core.blocks import Block
from cuvision._core.casting import matrix_dtype
from cuvision._core.devices import contiguous, converted, empty_like
from cuvision._core.dtypes import Array, DType, compute_dtype
from cuvision._core.images import Form, check_data, check_form
from cuvision._core.staging import copy_images, dense
from cuvision._core.windows import Padding, Pair, Window, check_pair, integers_in, slide, span_of

_OPERANDS = ("input", "weight", "bias")

# Each call goes through the blocks of the result anew, with the gradient of each one's columns.
ColumnGradients: TypeAlias = Callable[[], Iterator[tuple[Block, Array]]]


class Convolution(NamedTuple):
    images: Array  # [N, C, H, W]
    weight: Array  # [O, C / groups, kh, kw]
    window: Window
    size: Pair  # the result's

    @property
    def groups(self) -> int:
        return int(self.images.shape[1] // self.weight.shape[1])

    @property
    def is_empty(self) -> bool:
        """Whether there is nothing to multiply."""
        return not (self.images.size and self.weight.size)

    @property
    def has_padding(self) -> bool:
        """Whether any window reaches beyond the images."""
        window = self.window
        axes = zip(
            window[6:], window.strides, window.spans, self.size, self.images.shape[2:], strict=True
        )
        return any(
            before > 0 or (count - 1) * stride + span - before > length
            for before, stride, span, count, length in axes
        )

    @property
    def is_depthwise(self) -> bool:
        return bool(self.weight.shape[:2] == (self.images.shape[1], 1))

    @property
    def direct_groups(self) -> int:
        """To a direct kernel, whose vectors stay within a group, depthwise channels are one."""
        return 1 if self.is_depthwise else self.groups

    def result_shape(self, form: Form) -> tuple[int, ...]:
        return form.shape(len(self.images), len(self.weight), self.size)


class Deformation(NamedTuple):
    """[N, offset groups * taps * 2, rows, columns], and the same without the 2 or else None.

    For their gradients, either may be None.
    """

    offset: Array
    mask: Array

    def within(self, block: Block) -> "Deformation":
        return Deformation._make(None if array is None else array[block] for array in self)


class Runs(NamedTuple):
    """The channels, cut wherever a group or an offset group ends."""

    length: int
    per_group: int
    per_offset_group: int


def runs_of(convolution: Convolution, deformation: Deformation) -> Runs:
    images, weight, window, _ = convolution
    shares = weight.shape[1], images.shape[1] * 2 * window.taps // deformation.offset.shape[1]
    length = math.gcd(*shares)
    return Runs(length, shares[0] // length, shares[1] // length)


def take_operands(op: str, **arguments: Any) -> dict[str, Array]:
    """The arrays, without a bias or a mask that is None. Lists have the input's dtype."""
    given = {
        name: value
        for name, value in arguments.items()
        if value is not None or name not in ("bias", "mask")
    }
    arrays = dict(zip(given, take_named_arrays(op, given), strict=True))
    for name in _OPERANDS:
        if isinstance(given.get(name), list | tuple):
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
) -> tuple[Convolution, Form, DType]:
    """And the form and dtype of the result. With no `groups`, the channels say how many."""
    images, form = check_form(op, arrays["input"], layout)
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
    window, size = slide(op, images.shape[2:], taps, stride, padding, dilation)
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
    """With its operands cast as `autocast` asks."""
    images, weight = (_rounded(array, dtype) for array in convolution[:2])
    return convolution._replace(images=images, weight=weight)


def _rounded(array: Array, dtype: DType) -> Array:
    if array.dtype == dtype:
        return array
    copy = empty_like(array, dtype)
    copy_images(array, copy)  # NumPy takes twenty times as long to make float16
    return copy


def take_bias(bias: Array | None, dtype: DType) -> Array | None:
    """Rounded to `dtype`, and then in the form that kernels add it in."""
    if bias is None:
        return None
    bias, real = converted(bias, dtype), compute_dtype(dtype)
    if type(bias) is np.ndarray or not bias.size:
        return contiguous(converted(bias, real))
    return dense(bias[None, :, None, None], real).reshape(-1)  # half the host time of CuPy's cast


def fill_with_bias(out: Array, bias: Array | None) -> None:
    """The result of a convolution that has nothing to multiply."""
    if out.size:
        out[...] = 0 if bias is None else bias[:, None, None]
