"""This family's rows in the shared tests. ``tests/support/cases.py`` describes the tables."""

from functools import partial

import numpy as np

import cuvision
from cuvision import NV12
from cuvision._ops.sampling.modes import MODES
from tests.ops.frames.helpers import FILTERS
from tests.ops.frames.reference import resize as reference
from tests.ops.frames.reference.fit_matrix import fit_matrix
from tests.ops.frames.reference.nv12 import to_rgb
from tests.ops.sampling.reference import warp as warped
from tests.support.cases import FEATURES, GpuCall, Kernel, gives
from tests.support.draws import Call, call_on_images, drawn_images, result_options
from tests.support.helpers import LAYOUTS, frames, in_layout, noise
from tests.support.scenes import SHIFTS, TILT
from tests.support.variants import PIXEL_NAMES, combinations, is_wide

_ROWS = np.float32([[1, 0.5, 1, 30, 9], [0, -9, 0, 290, 12], [-1, 0, 0, 0, 0], [0, 3, 3, 9, 9]])
_QUADS = noise(3, 4, 2) + np.float32([[0, 0], [9, 0], [9, 9], [0, 9]])


def _variants(**choices):
    shared = {"INDEX": ("int", "int64"), "VECTORED": (0,)}
    arrays = combinations(DATA=PIXEL_NAMES, **shared, IS_NV12=(0,), **choices)
    return arrays + combinations(DATA=("uint8",), **shared, IS_NV12=(1,), **choices)


def _frames_for(options):
    """Two images for a variant, their values from 0 to 255, and the options that they need."""
    surfaces, dtype = frames(2, 18, 300), "float64" if options["DATA"] == "float64" else "float32"
    settings = {"layout": "NHWC", "out_layout": "NCHW", "dtype": dtype}
    if options["IS_NV12"]:
        rgb = np.stack([to_rgb(surface, "bt601") for surface in surfaces])
        return NV12(surfaces, standard="bt601"), rgb, settings
    images = frames(2, 12, 300, 5).astype(options["DATA"])
    return images, images.transpose(0, 3, 1, 2), settings


def _resize_case(options):
    given, values, settings = _frames_for(options)
    terms = {"fill": 9, "scale": 1 / 256}
    op = partial(cuvision.crop_and_resize, **terms, **settings)
    expected = reference.crop_and_resize(values, _ROWS, (9, 33), **terms)
    return gives(expected, op, given, _ROWS, (9, 33), rounded_to=settings["dtype"])


def _warp_case(options):
    given, values, settings = _frames_for(options)
    mode = {taps: name for name, taps in MODES.items()}[options["TAPS"]]
    terms = {"mode": mode, "fill": 9, "scale": 1 / 256}
    op = partial(cuvision.warp, indices=[1, 0], **terms, **settings)
    expected = warped.warp(values[::-1], TILT, (9, 17), **terms)
    return gives(expected, op, given, TILT.tolist(), (9, 17), rounded_to=settings["dtype"])


def _fit_case(_options):
    op = lambda source: cuvision.fit_matrix(source, _QUADS[0], "perspective")
    expected = np.stack([fit_matrix(source, _QUADS[0], "perspective") for source in _QUADS])
    return gives(expected, op, _QUADS, rounded_to="float64")


KERNELS = {
    "common/write_table": Kernel([{}], _fit_case),
    "frames/fit_matrix": Kernel([{}], _fit_case),
    "frames/resize": Kernel(_variants(), _resize_case, is_wide),
    "frames/warp_frames": Kernel(_variants(TAPS=(4, 2, 1)), _warp_case),
}

_IMAGES, _LIST, _ONE_LAUNCH = noise(2, 3, 12, 9), [noise(3, 12, 9), noise(3, 5, 7)], (1, 0, 0)
GPU_CALLS = {
    "resize": GpuCall(cuvision.resize, _LIST, (4, 5), counts=_ONE_LAUNCH),
    "resize-labels": GpuCall(
        partial(cuvision.resize, mode="nearest"), np.eye(3, dtype=int), (4, 5), counts=_ONE_LAUNCH
    ),
    "letterbox-nv12": GpuCall(
        lambda frame: cuvision.letterbox(frame, 8, scale=1 / 1024).images,
        NV12(frames(6, 6), standard="bt709"),
        counts=_ONE_LAUNCH,
    ),
    "crop_and_resize": GpuCall(cuvision.crop_and_resize, _LIST, _ROWS, 3, counts=_ONE_LAUNCH),
    "crop_and_resize-host-boxes": GpuCall(
        lambda images: cuvision.crop_and_resize(images, _ROWS, 3), _IMAGES, counts=(2, 0, 4 * 5 * 8)
    ),
    "warp-list": GpuCall(lambda images: cuvision.warp(images, TILT, 5), _LIST, counts=_ONE_LAUNCH),
    "warp-host-tables": GpuCall(
        lambda images: cuvision.warp(images, SHIFTS, 5, indices=[1, -1]),
        _IMAGES,
        counts=(3, 0, 2 * 8 + 2 * 9 * 4),
    ),
    "fit_matrix": GpuCall(cuvision.fit_matrix, _QUADS, _QUADS[0], counts=_ONE_LAUNCH),
}

_BOXES = np.column_stack([np.arange(40) % 2, noise(40, 4) * 30 + [20, 20, 80, 80]])
THREADED = {
    "resize": lambda: cuvision.resize(FEATURES, (67, 131), mode="bicubic"),
    "letterbox": lambda: (
        cuvision.letterbox([frames(300 * n, 500, 3) for n in (1, 2, 3)], 400).images
    ),
    "crop_and_resize": lambda: cuvision.crop_and_resize(list(FEATURES[:, :3]), _BOXES, 100),
    "warp-indices": lambda: cuvision.warp(FEATURES[:, :3], TILT, 300, indices=[0, 1, 1, -1, 0]),
    "fit_matrix": lambda: cuvision.fit_matrix(noise(20_000, 5, 2), noise(5, 2)),
}


def _frame_call(draw, op, images, arguments, options, expected):
    """`expected` gives the channels-first result from `options`."""
    layout = draw.choice(LAYOUTS)
    options |= {"scale": draw.choice([1, -0.5]), "offset": draw.choice([0, 2])}
    given = in_layout(images, layout)
    arguments = {"input": list(given) if draw.flag(0.3) else given, "layout": layout} | arguments
    arguments |= options | result_options(draw)
    results = lambda: [in_layout(expected(**options), arguments["out_layout"])]
    return call_on_images(op, images, arguments, results)


def _drawn_frames(draw):
    shape = draw.randint(1, 2), draw.channels(), *draw.lengths(1, 19), *draw.lengths(1, 45)
    return drawn_images(draw, *shape, may_be_uint8=True)


def _drawn_fill(draw, images):
    return draw.choice([0, 0.5, draw.data(images.shape[1], dtype="f4", may_be_special=False)])


def _draw_resize(draw):
    images, size = _drawn_frames(draw), draw.lengths(2, 18)
    expected = partial(reference.resize, images, size)
    return _frame_call(
        draw, cuvision.resize, images, {"size": size}, {**draw.choice(FILTERS)}, expected
    )


def _draw_crop_and_resize(draw):
    images, size = _drawn_frames(draw), draw.lengths(2, 18)
    boxes = draw.numbers(len(images), 2, 4, low=-4, high=12)
    boxes[..., 2:] += 8
    rows = [[at, *box] for at, own in enumerate(boxes.astype("f8")) for box in own]
    options = draw.choice(FILTERS) | {"fill": _drawn_fill(draw, images)}
    expected = partial(reference.crop_and_resize, images, rows, size)
    arguments = {"boxes": boxes, "size": size}
    return _frame_call(draw, cuvision.crop_and_resize, images, arguments, options, expected)


def _draw_letterbox(draw):
    images, size = _drawn_frames(draw), draw.lengths(2, 18)
    placing = {"center": draw.flag(), "upscale": draw.flag()}
    options = (
        {"antialias": True, "fill": _drawn_fill(draw, images)} | draw.choice(FILTERS) | placing
    )
    expected = partial(reference.letterbox, images, size)
    call = _frame_call(draw, cuvision.letterbox, images, {"size": size}, options, expected)
    matrix = cuvision.letterbox_matrix(images.shape[2:], size, **placing)
    tables = [np.array([table] * len(images)) for table in (matrix, images.shape[2:])]
    pixels, call.expected = call.expected, lambda: [*pixels(), *tables]
    return call


def _draw_warp(draw):
    images, size = _drawn_frames(draw), draw.lengths(2, 18)
    matrix = draw.numbers(2, 3, low=-2, high=2, special=0)
    if draw.flag(0.4):  # a resize
        matrix[0, 1] = matrix[1, 0] = 0
    options = {"mode": draw.choice([*MODES, "bilinear"]), "fill": _drawn_fill(draw, images)}
    options |= {"padding_mode": draw.choice(["zeros", "border", "reflection"]), "inverse": True}
    indices = draw.choice([None, None, (len(images) - 1, 0, 0)])
    expected = partial(
        warped.warp, images[list(indices or range(len(images)))], matrix.astype("f8"), size
    )
    arguments = {"matrix": matrix, "output_size": size, "indices": indices}
    return _frame_call(draw, cuvision.warp, images, arguments, options, expected)


def _draw_fit_matrix(draw):
    kind, corners = (
        draw.choice(["similarity", "affine", "perspective"]),
        np.array([[0, 0], [0, 1], [1, 1], [1, 0]]),
    )
    source, target = (draw.numbers(*batch, 4, 2, low=0, high=4, special=0) for batch in [(3,), ()])
    source, target = (points + (16 * corners).astype(points.dtype) for points in (source, target))
    options = {"kind": kind, "origin": draw.choice(["corner", "center"])}
    expected = lambda: [np.stack([fit_matrix(points, target, **options) for points in source])]
    arguments = {"source": source, "target": target, **options}
    return Call(cuvision.fit_matrix, arguments, expected, np.float64, 1e-11)


PROPERTIES = {
    "resize": _draw_resize,
    "crop_and_resize": _draw_crop_and_resize,
    "letterbox": _draw_letterbox,
    "warp": _draw_warp,
    "fit_matrix": _draw_fit_matrix,
}
