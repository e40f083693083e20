"""The region ops behind one interface, for the tests that all of them must pass."""

from dataclasses import dataclass, field

import numpy as np

import cuvision
from tests.ops.regions.reference import roi_align, roi_pool
from tests.support.helpers import noise

# For two images of 13 by 17 pixels.
BOXES = np.float32(
    [
        [0, 1.3, 2.1, 9.7, 8.2],
        [1, 0, 0, 17, 13],  # the whole image
        [0, -4.2, -3.1, 6.3, 5.4],  # partly outside
        [1, 10.1, 6.2, 25.3, 19.9],
        [0, 30, 30, 40, 40],  # wholly outside
        [1, 5.5, 4.25, 5.5, 4.25],  # empty
        [0, 12.2, 9.1, 3.4, 2.3],  # inverted
        [-1, 1, 1, 5, 5],  # padding
        [1, 7.1, 3.2, 7.4, 3.9],  # within one pixel
    ]
)


@dataclass(frozen=True)
class RegionOp:
    """`input` here is always [N, C, H, W]; a pyramid is it and every second pixel of it."""

    name: str
    options: dict = field(default_factory=dict)

    def __str__(self):
        return "-".join([self.name, *map(str, self.options.values())])

    @property
    def is_pyramid(self):
        return self.name.startswith("multiscale")

    def images(self, channels=3, size=(3, 4), dtype=np.float32, shape=(2, 13, 17)):
        """Noise from which the op makes `channels`."""
        group = np.prod(np.broadcast_to(size, 2)) if self.name.startswith("ps_") else 1
        return noise(shape[0], channels * group, *shape[1:], dtype=dtype)

    def boxes(self, table=BOXES):
        """[K, 5] regions, or rotated ones of their centres and sizes."""
        if "rotated" not in self.name:
            return table
        with np.errstate(all="ignore"):
            centres, sizes = (table[:, 1:3] + table[:, 3:]) / 2, table[:, 3:] - table[:, 1:3]
        angles = np.arange(len(table)) * 67.0 + 23
        return np.column_stack([table[:, :1], centres, sizes, angles]).astype(table.dtype)

    def arguments(self, input, boxes, size, scale=1.0, layout="NCHW"):
        inputs = [input, input[:, :, ::2, ::2]] if self.is_pyramid else [input]
        if layout == "NHWC":
            inputs = [np.ascontiguousarray(level.transpose(0, 2, 3, 1)) for level in inputs]
        if self.is_pyramid:
            return inputs, boxes, size, [scale, scale / 2]
        return inputs[0], boxes, size, scale

    @property
    def settings(self):
        return self.options | (
            {"canonical_scale": 9, "canonical_level": 1} if self.is_pyramid else {}
        )

    def reference(self, *given):
        module = roi_pool if self.name.endswith("pool") else roi_align
        return getattr(module, self.name)(*self.arguments(*given), **self.settings)

    def forward(self, backend, *given, layout="NCHW", **options):
        arguments = self.arguments(*given, layout=layout)
        op = getattr(cuvision, self.name)
        result = backend.call(op, *arguments, layout=layout, **self.settings, **options)
        return result.transpose(0, 3, 1, 2) if layout == "NHWC" else result

    def backward(self, backend, grads, *given, layout="NCHW", **options):
        """A list with each level's gradient."""
        if layout == "NHWC":
            grads = np.ascontiguousarray(grads.transpose(0, 2, 3, 1))
        arguments = self.arguments(*given, layout=layout)
        op = getattr(cuvision, f"{self.name}_backward")
        result = backend.call(op, grads, *arguments, layout=layout, **self.settings, **options)
        levels = result if self.is_pyramid else [result]
        return [level.transpose(0, 3, 1, 2) if layout == "NHWC" else level for level in levels]

    def gradient(self, *given, **options):
        """The gradient of `input`, through all the levels."""
        total, *coarser = self.backward(*given, **options)
        for level in coarser:
            total[:, :, ::2, ::2] += level
        return total


OPS = {
    op.name: op
    for op in [
        RegionOp("roi_align", {"aligned": True}),
        RegionOp("roi_align_rotated"),
        RegionOp("roi_pool"),
        RegionOp("ps_roi_align"),
        RegionOp("ps_roi_pool"),
        RegionOp("multiscale_roi_align"),
    ]
}
FIXED_SAMPLING = [
    RegionOp(name, {"sampling_ratio": ratio})
    for name, ratio in [("roi_align", 2), ("roi_align_rotated", 5), ("ps_roi_align", 2)]
]
