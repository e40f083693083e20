import numpy as np


def masks_to_boxes(masks):
    result = np.zeros((len(masks), 4), np.float32)
    for number, mask in enumerate(masks):
        y, x = np.nonzero(mask != 0)
        if len(x):
            result[number] = x.min(), y.min(), x.max(), y.max()
    return result
