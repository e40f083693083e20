"""The memory sectors that warps touch, against the fewest that would hold the bytes they use."""

from functools import partial

import numpy as np

import cuvision
from benchmarks import scenes
from tests.emulator import control
from tests.support.helpers import in_layout

COLUMNS = "Op", "Layout", "Sectors read", "× least", "Sectors written", "× least"
_SECTOR_BYTES, _CHANNELS, _REGIONS = 32, 64, 12


def calls(layout):
    """The benchmark's boxes and grids, at smaller sizes. Each region has an image to itself."""
    features, boxes = (
        scenes.noise(_REGIONS, _CHANNELS, 100, 168),
        scenes.regions(10 * _REGIONS, _REGIONS)[::10],
    )
    pooled = in_layout(features, layout), boxes, 7, 1 / 8, 2
    yield "`roi_align`", cuvision.roi_align, pooled
    grads = in_layout(scenes.noise(_REGIONS, _CHANNELS, 7, 7), layout)
    yield "`roi_align_backward`", cuvision.roi_align_backward, (grads, *pooled)
    for channels, size in [(3, (48, 256)), (_CHANNELS // 2, (24, 128))]:
        images, grid = (
            in_layout(scenes.noise(1, channels, *size), layout),
            scenes.turned_grid(1, *size),
        )
        yield f"`grid_sample`, {channels} channels", cuvision.grid_sample, (images, grid)
        for wrt in ("input", "grid"):
            backward = partial(cuvision.grid_sample_backward, wrt=wrt)
            yield f"its {wrt}'s gradient", backward, (images, images.copy(), grid)
    frame = in_layout(scenes.frames(270, 480, 3).transpose(0, 3, 1, 2), layout).copy()
    options = {"scale": 1 / 255, "out_layout": "NCHW"}
    yield "`resize` of uint8, by 3.75", partial(cuvision.resize, **options), (frame, (72, 128))
    yield "`letterbox`, by 1.9", partial(cuvision.letterbox, **options), (frame, 256)
    crop = partial(cuvision.crop_and_resize, **options)
    yield "`crop_and_resize`, by 2", crop, (frame, np.float32([[[101, 7, 357, 263]]]), 128)
    if layout == "NHWC":
        surface = cuvision.NV12(scenes.frames(405, 480, 1), standard="bt709")
        yield "`letterbox` of NV12", partial(cuvision.letterbox, **options), (surface, 256)
        turn = [[0.996, 0.087, -40], [-0.087, 0.996, -9]]
        yield "`warp` of NV12", partial(cuvision.warp, **options), (surface, turn, (128, 256))


def mask_calls():
    size, boxes = (200, 336), scenes.clustered_boxes(_REGIONS, _REGIONS) / 4
    small, masks = scenes.noise(_REGIONS, 28, 28), scenes.elliptic_masks(boxes, size)
    yield "`paste_masks`", cuvision.paste_masks, (small, boxes, size)
    head = scenes.noise(32, 50, 84), scenes.noise(_REGIONS, 32)
    yield "`prototype_masks`", cuvision.prototype_masks, (*head, boxes, size)
    yield "`mask_iou`", cuvision.mask_iou, (masks[:8], masks[8:])


def rows(gpu):
    images = [
        (label, layout, partial(op, layout=layout), arguments)
        for layout in ("NCHW", "NHWC")
        for label, op, arguments in calls(layout)
    ]
    for label, layout, op, arguments in images + [
        (name, "", *rest) for name, *rest in mask_calls()
    ]:
        moved = gpu.put(list(arguments))
        with control.schedule(32, "forward", False, True), control.counting() as counts:
            op(*moved)
        sectors = np.array([counts.sectors_read, counts.sectors_written])
        ratios = sectors * _SECTOR_BYTES / [counts.bytes_read, counts.bytes_written]
        cells = f"{sectors[0]:,}", f"{ratios[0]:.1f}", f"{sectors[1]:,}", f"{ratios[1]:.1f}"
        yield label, layout, *cells
