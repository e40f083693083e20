"""The records that the backward functions return. Users' pickles store this module's name."""

from dataclasses import dataclass

from cuvision.typing import Array


@dataclass(frozen=True, eq=False)
class GridSampleGradients:
    """The result of `grid_sample_backward`. A gradient that `wrt` left out is None.

    Attributes
    ----------
    input, grid : array or None
        Each with the shape and dtype of the argument of that name.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> image, grid = np.ones((1, 3, 8, 8)), np.zeros((1, 4, 4, 2))
    >>> grads = cuvision.grid_sample_backward(np.ones((1, 3, 4, 4)), image, grid, wrt="grid")
    >>> grads.input, grads.grid.shape
    (None, (1, 4, 4, 2))
    """

    input: Array | None
    grid: Array | None


@dataclass(frozen=True, eq=False)
class MSDeformAttnGradients:
    """The result of `ms_deform_attn_backward`. A gradient that `wrt` left out is None.

    Attributes
    ----------
    value, sampling_locations, attention_weights : array or None
        Each with the shape and dtype of the argument of that name.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> value, weights = np.ones((1, 4, 1, 8)), np.ones((1, 1, 1, 1, 1))
    >>> arguments = value, [(2, 2)], np.full((1, 1, 1, 1, 1, 2), 0.5), weights
    >>> grads = cuvision.ms_deform_attn_backward(np.ones((1, 1, 8)), *arguments, wrt="value")
    >>> grads.value.shape, grads.attention_weights
    ((1, 4, 1, 8), None)
    """

    value: Array | None
    sampling_locations: Array | None
    attention_weights: Array | None


@dataclass(frozen=True, eq=False)
class Conv2dGradients:
    """The result of `conv2d_backward`. A gradient that `wrt` left out is None.

    Attributes
    ----------
    input, weight, bias : array or None
        Each with the shape and dtype of the argument of that name, or None if that is None.

    Examples
    --------
    >>> import numpy as np; from cuvision import nn
    >>> image, weight = np.ones((1, 3, 8, 8)), np.ones((4, 3, 3, 3))
    >>> grads = nn.conv2d_backward(np.ones((1, 4, 6, 6)), image, weight, wrt="weight")
    >>> grads.input, grads.weight.shape
    (None, (4, 3, 3, 3))
    """

    input: Array | None
    weight: Array | None
    bias: Array | None


@dataclass(frozen=True, eq=False)
class DeformConv2dGradients:
    """The result of `deform_conv2d_backward`. A gradient that `wrt` left out is None.

    Attributes
    ----------
    input, offset, weight, bias, mask : array or None
        Each with the shape and dtype of the argument of that name, or None if that is None.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> arguments = np.ones((1, 3, 8, 8)), np.zeros((1, 18, 6, 6)), np.ones((4, 3, 3, 3))
    >>> grads = cuvision.deform_conv2d_backward(np.ones((1, 4, 6, 6)), *arguments)
    >>> grads.offset.shape, grads.mask
    ((1, 18, 6, 6), None)
    """

    input: Array | None
    offset: Array | None
    weight: Array | None
    bias: Array | None
    mask: Array | None


@dataclass(frozen=True, eq=False)
class BatchNormGradients:
    """The result of `batch_norm_backward`. A gradient that `wrt` left out is None.

    Attributes
    ----------
    input, weight, bias : array or None
        Each with the shape and dtype of the argument of that name, or None if that is None.

    Examples
    --------
    >>> import numpy as np; from cuvision import nn
    >>> images, ones = np.ones((2, 3, 4, 4)), np.ones(3)
    >>> grads = nn.batch_norm_backward(images, images, ones, ones, bias=ones)
    >>> grads.weight, grads.bias
    (None, array([32., 32., 32.]))
    """

    input: Array | None
    weight: Array | None
    bias: Array | None


@dataclass(frozen=True, eq=False)
class BoxGradients:
    """The result of `box_iou_backward` and of the IoU losses' backwards.

    Attributes
    ----------
    boxes1, boxes2 : array or None
        Each with the shape and dtype of the argument of that name, or None if `wrt` left it out.

    Examples
    --------
    >>> import cuvision
    >>> grads = cuvision.box_iou_backward([[1]], [[0, 0, 2, 2]], [[-1, -1, 3, 3]], wrt="boxes1")
    >>> grads.boxes1, grads.boxes2
    (array([[-0.125, -0.125,  0.125,  0.125]], dtype=float32), None)
    """

    boxes1: Array | None
    boxes2: Array | None
