import itertools
import math

import numpy as np


def bilinear(image, y, x):
    _, height, width = image.shape
    if not (-1 <= y <= height and -1 <= x <= width):
        return 0
    y, x = min(max(y, 0), height - 1), min(max(x, 0), width - 1)
    top, left = int(y), int(x)
    bottom, right = min(top + 1, height - 1), min(left + 1, width - 1)
    upper = image[:, top, left] * (1 - (x - left)) + image[:, top, right] * (x - left)
    lower = image[:, bottom, left] * (1 - (x - left)) + image[:, bottom, right] * (x - left)
    return upper * (1 - (y - top)) + lower * (y - top)


def sample_positions(start, stop, bins, ratio, aligned):
    """For each bin along one axis, where its samples fall."""
    length = stop - start if aligned else max(stop - start, 1)
    origin = start - 0.5 if aligned else start
    count = ratio if ratio > 0 else math.ceil(length / bins)
    return [
        [
            origin + (index * count + sample + 0.5) * length / (bins * count)
            for sample in range(count)
        ]
        for index in range(bins)
    ]


def readable(boxes, result):
    """The regions that read pixels. Those that are not finite get their NaN here."""
    for region, (image, *numbers) in enumerate(boxes.astype(np.float64).tolist()):
        if image != -1 and all(map(math.isfinite, numbers)):
            yield region, int(image), numbers
        elif image != -1:
            result[region] = np.nan


def roi_align(input, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1, aligned=False):
    input = input.astype(np.float64)
    rows, columns = np.broadcast_to(output_size, 2).tolist()
    result = np.zeros((len(boxes), input.shape[1], rows, columns))
    for region, image, corners in readable(boxes, result):
        x1, y1, x2, y2 = (corner * spatial_scale for corner in corners)
        for row, ys in enumerate(sample_positions(y1, y2, rows, sampling_ratio, aligned)):
            for column, xs in enumerate(sample_positions(x1, x2, columns, sampling_ratio, aligned)):
                samples = [bilinear(input[image], y, x) for y in ys for x in xs]
                result[region, :, row, column] = sum(samples) / max(len(samples), 1)
    return result


def ps_roi_align(input, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1):
    return own_channels(roi_align(input, boxes, output_size, spatial_scale, sampling_ratio, True))


def own_channels(pooled):
    """From every channel's bins, those that position sensitivity picks."""
    count, _, rows, columns = pooled.shape
    grouped = pooled.reshape(
        count, pooled.shape[1] // (rows * columns), rows, columns, rows, columns
    )
    return np.einsum("kcijij->kcij", grouped)


def roi_align_rotated(input, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1):
    input = input.astype(np.float64)
    rows, columns = np.broadcast_to(output_size, 2).tolist()
    result = np.zeros((len(boxes), input.shape[1], rows, columns))
    for region, image, (*box, angle) in readable(boxes, result):
        x, y, width, height = (number * spatial_scale for number in box)
        cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
        # Less the half pixel that sample_positions takes off, which is not to be turned.
        downs = sample_positions(0.5 - height / 2, 0.5 + height / 2, rows, sampling_ratio, True)
        acrosses = sample_positions(0.5 - width / 2, 0.5 + width / 2, columns, sampling_ratio, True)
        for (row, vs), (column, us) in itertools.product(enumerate(downs), enumerate(acrosses)):
            samples = [
                bilinear(input[image], y - 0.5 + v * cos - u * sin, x - 0.5 + v * sin + u * cos)
                for v in vs
                for u in us
            ]
            result[region, :, row, column] = sum(samples) / max(len(samples), 1)
    return result


def multiscale_roi_align(
    features,
    boxes,
    output_size,
    spatial_scales,
    sampling_ratio=-1,
    aligned=False,
    canonical_scale=224,
    canonical_level=4,
):
    levels = [round(-math.log2(scale)) for scale in spatial_scales]
    results = [np.zeros((0, features[0].shape[1], *np.broadcast_to(output_size, 2)))]
    for box in boxes:
        _, x1, y1, x2, y2 = box.astype(np.float64).tolist()
        area = (x2 - x1) * (y2 - y1)
        wanted = (
            canonical_level + math.log2(area**0.5 / canonical_scale) + 1e-6 if area > 0 else -99
        )
        at = max(sum(level <= wanted for level in levels) - 1, 0)
        results.append(
            roi_align(
                features[at], box[None], output_size, spatial_scales[at], sampling_ratio, aligned
            )
        )
    return np.concatenate(results)
