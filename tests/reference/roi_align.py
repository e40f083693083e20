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


def roi_align(input, boxes, output_size, spatial_scale=1.0, sampling_ratio=-1, aligned=False):
    input = input.astype(np.float64)
    rows, columns = np.broadcast_to(output_size, 2).tolist()
    result = np.zeros((len(boxes), input.shape[1], rows, columns))
    for region, (image, *corners) in enumerate(boxes.astype(np.float64).tolist()):
        if image == -1:
            continue
        if not all(map(math.isfinite, corners)):
            result[region] = np.nan
            continue
        x1, y1, x2, y2 = (corner * spatial_scale for corner in corners)
        for row, ys in enumerate(sample_positions(y1, y2, rows, sampling_ratio, aligned)):
            for column, xs in enumerate(sample_positions(x1, x2, columns, sampling_ratio, aligned)):
                samples = [bilinear(input[int(image)], y, x) for y in ys for x in xs]
                result[region, :, row, column] = sum(samples) / max(len(samples), 1)
    return result
