import math

import numpy as np

from tests.ops.sampling.reference.warp import move


def transform_boxes(boxes, matrix, fmt="xyxy"):
    """Of [N, K] xyxy, xyxyxyxy or cxcywhr boxes."""

    def moved(point):
        return move(matrix, *(np.asarray(point) - 0.5)) + 0.5

    def velocity(point, direction):
        # The complex step gives a derivative to the last bit.
        return moved(point + 1e-30j * np.array(direction)).imag * 1e30

    results = []
    for box in boxes.astype(np.float64):
        if fmt == "xyxy":
            corners = [moved((x, y)) for x in box[::2] for y in box[1::2]]
            results.append([*np.min(corners, 0), *np.max(corners, 0)])
        elif fmt == "xyxyxyxy":
            results.append(np.concatenate([moved(corner) for corner in box.reshape(4, 2)]))
        else:
            cos, sin = math.cos(math.radians(box[4])), math.sin(math.radians(box[4]))
            along, across = velocity(box[:2], (cos, -sin)), velocity(box[:2], (sin, cos))
            stretch, growth = math.hypot(*along), abs(np.linalg.det([along, across]))
            turn = math.remainder(math.degrees(math.atan2(-along[1], along[0])) - box[4], 360)
            sides = box[2] * stretch, box[3] * growth / stretch
            results.append([*moved(box[:2]), *sides, box[4] + turn])
    return np.array(results)


def transform_points(points, matrix, origin="corner"):
    shift, result = 0.5 if origin == "corner" else 0, points.astype(np.float64)
    for point in result.reshape(-1, result.shape[-1]):
        point[:2] = move(matrix, *(point[:2] - shift)) + shift
    return result
