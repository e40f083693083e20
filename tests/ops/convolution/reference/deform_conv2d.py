"""Deformable convolution by its definition, in float64."""

import numpy as np

from tests.ops.convolution.reference.conv2d import add, combine, combine_backward, read, taps_of


def _corners(input, offset, weight, mask, *window):
    """Each channel's masks, and for each corner its y, x, weight and that weight's two slopes."""
    taps = taps_of(input.shape[2:], weight.shape[2:], *window)
    moves = offset.astype(np.float64).reshape(
        len(input), -1, *weight.shape[2:], 2, *offset.shape[2:]
    )
    masks = np.ones_like(moves[..., 0, :, :])
    masks = masks if mask is None else mask.astype(np.float64).reshape(masks.shape)
    moves, masks = (np.repeat(a, input.shape[1] // moves.shape[1], 1) for a in (moves, masks))
    y, x = (np.clip(taps[axis] + moves[..., axis, :, :], -1e9, 1e9) for axis in range(2))
    top, left = (np.floor(np.nan_to_num(y + x * 0, nan=-9)), np.floor(np.nan_to_num(x, nan=-9)))
    down, across = y - top + x * 0, x - left + y * 0
    return masks, [
        (top.astype(int) + row, left.astype(int) + column, by_row * by_column,
         (2 * row - 1) * by_column, (2 * column - 1) * by_row)
        for row, by_row in enumerate((1 - down, down))
        for column, by_column in enumerate((1 - across, across))
    ]  # fmt: skip


def deform_conv2d(input, offset, weight, bias=None, stride=1, padding=0, dilation=1, mask=None):
    masks, corners = _corners(input, offset, weight, mask, stride, padding, dilation)
    return combine(
        masks * sum(read(input, y, x) * share for y, x, share, *_ in corners), weight, bias
    )


def deform_conv2d_gradients(
    grads, input, offset, weight, bias=None, stride=1, padding=0, dilation=1, mask=None
):
    masks, corners = _corners(input, offset, weight, mask, stride, padding, dilation)
    samples, *slopes = (
        sum(read(input, y, x) * factors[which] for y, x, *factors in corners) for which in range(3)
    )
    of_windows, of_weight, of_bias = combine_backward(grads, samples * masks, weight)
    of_input = np.zeros(input.shape)
    for y, x, share, *_ in corners:
        add(of_input, y, x, of_windows * masks * share)

    def by_offset_group(array):
        groups = offset.shape[1] // (2 * weight[0, 0].size)
        summed = array.reshape(len(input), groups, -1, *array.shape[2:]).sum(2)
        return summed.reshape(len(input), -1, *offset.shape[2:])

    return {
        "input": of_input,
        "offset": by_offset_group(np.stack([of_windows * masks * slope for slope in slopes], 4)),
        "weight": of_weight,
        "bias": of_bias,
        "mask": by_offset_group(of_windows * samples),
    }
