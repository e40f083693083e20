"""A small two-stage detector with seeded weights, written once for torch's ops and for ours."""

import math
from pathlib import Path

import numpy as np

EXPECTED = Path(__file__).with_name("expected.json")
SIZE, STRIDE, ANCHOR_SIDE, PROPOSALS = (64, 96), 8, 28, 4
_SEED = 193  # its proposals win by margins that bfloat16's rounding does not close

_FILTERS = {
    "stem": (16, 3, 7, 7),
    "widen": (32, 16, 1, 1),
    "depthwise": (32, 1, 3, 3),
    "mix": (32, 32, 3, 3),
    "offsets": (18, 32, 1, 1),
    "deformable": (8, 32, 3, 3),
    "proposals": (5, 8, 3, 3),
    "hidden": (12, 8, 3, 3),
    "classes": (3, 12, 1, 1),
}


def seeded_arrays():
    """The images, the anchors' centres and the weights."""
    random = np.random.RandomState(_SEED)  # whose stream NumPy has frozen
    patches = random.normal(size=(2, 3, SIZE[0] // 8, SIZE[1] // 8))
    arrays = {"images": patches.repeat(8, 2).repeat(8, 3) + random.normal(0, 0.3, (2, 3, *SIZE))}
    arrays["centres"] = (np.indices(patches.shape[2:])[::-1].reshape(2, -1).T + 0.5) * STRIDE
    for name, shape in _FILTERS.items():
        arrays[name] = random.normal(0, math.prod(shape[1:]) ** -0.5, shape)
        arrays[f"{name}.bias"] = random.normal(0, 0.1, shape[0])
    arrays["norm"] = random.uniform(0.5, 1.5, (4, 16))
    return {name: array.astype(np.float32) for name, array in arrays.items()}


def detect(nn, ops, xp, arrays):
    """`nn` is as torch.nn.functional, `ops` as torchvision.ops, and `xp` makes the arrays."""

    def conv(features, name, **options):
        padding = arrays[name].shape[2] // 2
        return nn.conv2d(
            features, arrays[name], arrays[f"{name}.bias"], **{"padding": padding} | options
        )

    def relu(features):
        return xp.maximum(features, xp.zeros_like(features))

    features = relu(nn.batch_norm(conv(arrays["images"], "stem", stride=2), *arrays["norm"]))
    features = relu(conv(nn.max_pool2d(features, 3, 2, 1), "widen"))
    features = relu(conv(conv(features, "depthwise", groups=32), "mix"))
    features = nn.avg_pool2d(features, 2)
    weights = arrays["deformable"], arrays["deformable.bias"]
    features = ops.deform_conv2d(features, conv(features, "offsets"), *weights, padding=1)

    anchors = xp.asarray(conv(features, "proposals"), dtype=xp.float32).reshape(2, 5, -1)
    kept, proposals = [], []
    for rows in anchors:
        centres, sides = (
            arrays["centres"] + STRIDE * rows[1:3].T,
            ANCHOR_SIDE * xp.exp(rows[3:].T / 2),
        )
        boxes = ops.box_convert(xp.concatenate([centres, sides], 1), "cxcywh", "xyxy")
        boxes = ops.clip_boxes_to_image(boxes, SIZE)
        kept.append(ops.nms(boxes, rows[0], 0.3)[:PROPOSALS])
        proposals.append(boxes[kept[-1]])

    crops = ops.roi_align(features, proposals, 3, 1 / STRIDE, 2, True)
    logits = conv(relu(conv(crops, "hidden", padding=0)), "classes")
    return {
        "objectness": anchors[:, 0],
        "kept": xp.stack(kept),
        "proposals": xp.stack(proposals),
        "logits": logits.reshape(2, PROPOSALS, -1),
    }
