"""Label maps: bool and integer images, which "nearest" copies exactly.

Kernels compute in float32, which holds every 16-bit value. So a wider label is sampled as several
16-bit words, which the kernel treats as channels.
"""

from typing import Any

import numpy as np

from cuvision._core.devices import converted
from cuvision._core.dispatch.placeholders import Placeholder, derived
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import (
    FLOAT32,
    PIXEL_INTEGERS,
    UINT8,
    UINT16,
    Array,
    DType,
    exact_float_dtype,
)
from cuvision._ops.sampling.pixel_transform import IDENTITY, PixelTransform, take_term


def is_label_dtype(dtype: DType) -> bool:
    return dtype.kind in "biu" and dtype not in PIXEL_INTEGERS


def working_dtype(labels: DType) -> DType:
    """The dtype that kernels read when labels are scaled, or stored as another dtype."""
    return UINT8 if labels.kind == "b" else exact_float_dtype(labels)


def take_label_fill(op: str, images: Array, fill: Any) -> PixelTransform:
    """A transform whose fill is the label `fill`, split into a [channels, words] array."""
    if type(fill) is int and fill == 0:
        return IDENTITY
    if not isinstance(fill, int | np.integer | np.bool_):
        fill = take_term(op, "fill", fill, images, None)
    if type(fill) is Placeholder:
        raise ValueError(f"{op}: the fill of a label map must be on the host; pass fill.get()")
    if type(fill) is ArraySpec:
        return IDENTITY
    return PixelTransform(derived(_fill_words, op, fill, images.dtype, images.shape[1]))


def _fill_words(op: str, fill: Any, dtype: DType, channels: int) -> Array:
    labels = np.ravel(fill).tolist()
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not all(low <= label <= high and label % 1 == 0 for label in labels):
        raise ValueError(
            f"{op}: fill must be a whole number that {dtype} holds, got {fill}; "
            "for any other, pass a float dtype"
        )
    words = np.array([[int(label)] for label in labels], dtype).view(_word_dtype(dtype))
    return np.broadcast_to(words, (channels, words.shape[1])).astype(FLOAT32)


def _word_dtype(dtype: DType) -> DType:
    return UINT8 if dtype.itemsize == 1 else UINT16


def kernel_passes(
    inputs: list[Array], transform: PixelTransform, out: Array
) -> list[tuple[list[Array], PixelTransform, Array]]:
    """The arguments, in types that kernels take, for each call that is needed to fill `out`.

    The arrays are [N, C, ...]. Only labels of 32 bits or more need a call for each channel.
    """
    dtype = inputs[0].dtype
    if not is_label_dtype(dtype):
        return [(inputs, transform, out)]
    if out.dtype != dtype:
        return [([_as_numbers(images) for images in inputs], transform, out)]
    if dtype.itemsize <= 2:
        *inputs, out = (array.view(_word_dtype(dtype)) for array in (*inputs, out))
        return [(inputs, _with_words(transform, np.s_[:, 0]), out)]
    return [
        ([_words_of(each, at) for each in inputs], _with_words(transform, at), _words_of(out, at))
        for at in range(out.shape[1])
    ]


def _as_numbers(labels: Array) -> Array:
    dtype = working_dtype(labels.dtype)
    return labels.view(dtype) if dtype == UINT8 else converted(labels, dtype)


def _with_words(transform: PixelTransform, index: Any) -> PixelTransform:
    if transform is IDENTITY:
        return transform
    return PixelTransform(derived(lambda words: words[index], transform.fill))


def _words_of(images: Array, channel: int) -> Array:
    """One channel of [N, C, ...] labels, as [N, words, ...]."""
    words = images[:, channel, ..., None].view(UINT16)
    return words.transpose(0, -1, *range(1, words.ndim - 1))
