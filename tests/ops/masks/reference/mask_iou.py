import numpy as np


def mask_iou(masks1, masks2, metric="iou"):
    result = np.zeros((len(masks1), len(masks2)))
    for row, column in np.ndindex(result.shape):
        first, second = masks1[row] != 0, masks2[column] != 0
        divisors = {
            "iou": (first | second).sum(),
            "ios": min(first.sum(), second.sum()),
            "ioa": first.sum(),
        }
        result[row, column] = (first & second).sum() / max(divisors[metric], 1)
    return result
