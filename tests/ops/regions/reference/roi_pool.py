import math

import numpy as np

from tests.ops.regions.reference.roi_align import own_channels, readable


def _cells(start, stop, scale, bins, extra, limit, real):
    """Each bin's pixels along an axis. Its edges are rounded as the compute type rounds them."""
    start, stop = (float(real(edge) * real(scale)) for edge in (start, stop))
    start, stop = (int(math.copysign(math.floor(abs(edge) + 0.5), edge)) for edge in (start, stop))
    length = real(max(stop - start + extra, 1)) / real(bins)
    edges = [
        (math.floor(real(at) * length), math.ceil(real(at + 1) * length)) for at in range(bins)
    ]
    return [slice(*(min(max(edge + start, 0), limit) for edge in pair)) for pair in edges]


def _pool(input, boxes, output_size, scale, extra, reduce):
    real = np.float64 if input.dtype == np.float64 else np.float32
    input = input.astype(np.float64)
    rows, columns = np.broadcast_to(output_size, 2).tolist()
    _, channels, height, width = input.shape
    result = np.zeros((len(boxes), channels, rows, columns))
    for region, image, (x1, y1, x2, y2) in readable(boxes, result):
        for row, ys in enumerate(_cells(y1, y2, scale, rows, extra, height - 1 + extra, real)):
            for column, xs in enumerate(
                _cells(x1, x2, scale, columns, extra, width - 1 + extra, real)
            ):
                if (pixels := input[image, :, ys, xs]).size:
                    result[region, :, row, column] = reduce(pixels, axis=(1, 2))
    return result


def roi_pool(input, boxes, output_size, spatial_scale=1.0):
    input = np.where(np.isnan(input), input.dtype.type(-np.inf), input)
    return _pool(input, boxes, output_size, spatial_scale, 1, np.max)


def ps_roi_pool(input, boxes, output_size, spatial_scale=1.0):
    return own_channels(_pool(input, boxes, output_size, spatial_scale, 0, np.mean))
