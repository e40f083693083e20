import numpy as np


def _centres_and_sizes(boxes):
    boxes = boxes.astype(np.float64)
    return (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]


def encode_boxes(boxes, anchors, weights=(1, 1, 1, 1)):
    (centres, sizes), (origins, units) = map(_centres_and_sizes, (boxes, anchors))
    return np.concatenate([(centres - origins) / units, np.log(sizes / units)], -1) * weights


def decode_boxes(deltas, anchors, weights=(1, 1, 1, 1), max_log_scale=np.log(62.5)):  # noqa: B008
    deltas, (origins, units) = deltas.astype(np.float64) / weights, _centres_and_sizes(anchors)
    centres = origins + deltas[..., :2] * units
    halves = np.exp(np.minimum(deltas[..., 2:], max_log_scale)) * units / 2
    return np.concatenate([centres - halves, centres + halves], -1)
