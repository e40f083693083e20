import math
from fractions import Fraction

import numpy as np


def cubic(x, a):
    x = abs(x)
    if x < 1:
        return (a + 2) * x**3 - (a + 3) * x**2 + 1
    return a * (x**3 - 5 * x**2 + 8 * x - 4) if x < 2 else 0


FILTERS = {
    "bilinear": (1, lambda x: 1 - abs(x)),
    "bicubic": (2, lambda x: cubic(x, -0.5)),
    "lanczos": (3, lambda x: np.sinc(x) * np.sinc(x / 3)),
}


def taps(centre, scale, length, mode, antialias):
    """The (pixel, weight) pairs of a result's pixel. `centre` and `scale` are fractions."""
    if mode == "nearest":
        return [(math.floor(centre), 1)]
    if mode == "area":
        low, high = centre - scale / 2, centre + scale / 2
        pixels = range(max(math.floor(low), 0), min(math.ceil(high), length))
        return [(pixel, min(pixel + 1, high) - max(pixel, low)) for pixel in pixels]
    (radius, weight), stretch = FILTERS[mode], max(scale, 1) if antialias else 1
    middle = centre - Fraction(1, 2)
    if stretch == 1 and middle.denominator == 1:
        return [(int(middle), 1)]
    first, stop = math.floor(middle - radius * stretch) + 1, math.ceil(middle + radius * stretch)
    if antialias:
        pixels = range(max(first, 0), min(stop, length))
        return [(pixel, weight((pixel - float(middle)) / float(stretch))) for pixel in pixels]
    weight = weight if mode == "bilinear" else lambda x: cubic(x, -0.75)
    return [(min(max(at, 0), length - 1), weight(float(at - middle))) for at in range(first, stop)]


def along_last_axis(values, low, high, count, mode, antialias):
    """The filtered values, and which of them are centred inside the image."""
    result, is_inside = np.zeros((*values.shape[:-1], count)), np.zeros(count, bool)
    if not -math.inf < low < high < math.inf:
        return result, is_inside
    scale = (Fraction(high) - Fraction(low)) / count
    for index in range(count):
        centre = Fraction(low) + (index + Fraction(1, 2)) * scale
        if 0 <= centre < values.shape[-1]:
            pixels, weights = zip(
                *taps(centre, scale, values.shape[-1], mode, antialias), strict=True
            )
            weights = np.array(weights, np.float64)
            result[..., index] = (values[..., pixels] * weights).sum(-1) / weights.sum()
            is_inside[index] = True
    return result, is_inside


def per_channel(value):
    return np.reshape(value, (-1, 1, 1))


def crop(image, box, size, mode="bilinear", antialias=True, fill=0, scale=1, offset=0, most=None):
    """Of one [C, H, W] image. `most` is the top of its range, if that is not its dtype's."""
    x1, y1, x2, y2 = map(float, box)
    values, has_x = along_last_axis(image.astype(np.float64), x1, x2, size[1], mode, antialias)
    values, has_y = along_last_axis(values.swapaxes(1, 2), y1, y2, size[0], mode, antialias)
    if most or image.dtype.kind == "u":
        values = values.clip(0, most or np.iinfo(image.dtype).max)
    values = np.where(has_y[:, None] & has_x, values.swapaxes(1, 2), per_channel(fill))
    return values * per_channel(scale) + per_channel(offset)


def crop_and_resize(images, rows, size, **options):
    """`rows` is [K, 5]."""
    nothing = 0, 0, 0, 0
    crops = [
        crop(images[int(at)], box if at >= 0 else nothing, size, **options) for at, *box in rows
    ]
    return np.reshape(crops, (len(rows), len(images[0]), *size))


def resize(images, size, **options):
    return np.stack([crop(image, (0, 0, *image.shape[:0:-1]), size, **options) for image in images])


def letterbox(images, size, fill=114, center=True, upscale=True, antialias=False, **options):
    margin = np.float64(fill) * options.get("scale", 1) + options.get("offset", 0)
    result = np.zeros((len(images), len(images[0]), *size)) + per_channel(margin)
    for image, target in zip(images, result, strict=True):
        ratio = min(size[0] / image.shape[1], size[1] / image.shape[2], math.inf if upscale else 1)
        rows, columns = (max(round(side * ratio), 1) for side in image.shape[1:])
        top, left = ((size[0] - rows) // 2, (size[1] - columns) // 2) if center else (0, 0)
        resized = resize([image], (rows, columns), antialias=antialias, **options)
        target[:, top : top + rows, left : left + columns] = resized[0]
    return result
