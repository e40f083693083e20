"""This family's rows in the shared tests. ``tests/support/cases.py`` describes the tables."""

from functools import partial

import numpy as np

import cuvision
from benchmarks import scenes
from cuvision._ops.regions.params import BIN_ALIGN, BIN_MAX, BIN_MEAN, BIN_ROTATED, MAX_LEVELS
from tests.ops.regions.helpers import BOXES, OPS
from tests.ops.regions.reference import roi_align, roi_pool
from tests.support.cases import FEATURES, GpuCall, Kernel, both_ways, gives
from tests.support.draws import Either, call_on_images, drawn_images, result_options
from tests.support.helpers import LAYOUTS, Backend, assert_close, in_layout, noise
from tests.support.variants import (
    COMPUTE_NAMES,
    FLOAT_NAMES,
    IMAGE_OPTIONS,
    PIXEL_NAMES,
    channels_for,
    combinations,
    is_wide,
)


def _is_used(DATA, INDEX, VECTORED, METHOD, LEVELS):
    if DATA not in FLOAT_NAMES:
        return METHOD in (BIN_ALIGN, BIN_ROTATED) and LEVELS == 1 and not VECTORED
    return METHOD == BIN_ALIGN or (LEVELS == 1 and not (METHOD == BIN_MEAN and VECTORED))


def _op_for(options):
    """An op that takes this variant, and its arguments."""
    names = {
        BIN_ALIGN: "roi_align",
        BIN_ROTATED: "roi_align_rotated",
        BIN_MAX: "roi_pool",
        BIN_MEAN: "ps_roi_pool",
    }
    op = OPS["multiscale_roi_align" if options.get("LEVELS", 1) > 1 else names[options["METHOD"]]]
    images = op.images(channels_for(options), (2, 3))
    images = (images if options["DATA"] in FLOAT_NAMES else np.abs(images) * 2).astype(
        options["DATA"]
    )
    return op, (images.transpose(0, 2, 3, 1).copy().transpose(0, 3, 1, 2), op.boxes(), (2, 3))


def _forward_case(options):
    op, arguments = _op_for(options)
    wanted = {} if options["DATA"] in FLOAT_NAMES else {"dtype": np.float32}
    expected, dtype = op.reference(*arguments), wanted.get("dtype", arguments[0].dtype)
    return lambda gpu: assert_close(op.forward(gpu, *arguments, **wanted), expected, dtype)


def _backward_case(options):
    """It also checks that `deterministic` gives the same bits each time."""
    op, (images, boxes, size) = _op_for(options)
    boxes = np.tile(boxes, (3, 1))
    grads = noise(len(boxes), 5, *size, dtype=images.dtype) / images.dtype.type(4)
    expected = op.gradient(Backend(np), grads.astype("f8"), images.astype("f8"), boxes, size)
    exact = set()

    def check(gpu):
        for deterministic in (False, True):
            result = op.gradient(gpu, grads, images, boxes, size, deterministic=deterministic)
            assert_close(result, expected, images.dtype)
        exact.add(result.tobytes())
        assert len(exact) == 1

    return check


def _join_case(options):
    images = noise(2, 3, 13, 17, dtype=options["REAL"])
    table = BOXES[[0, 2, 1]].astype(options["BOX"])
    expected, per_image = roi_align.roi_align(images, table, 2), [table[:2, 1:], table[2:, 1:]]
    return gives(expected, cuvision.roi_align, images, per_image, 2, rounded_to=images.dtype)


_METHODS = BIN_ALIGN, BIN_ROTATED, BIN_MAX, BIN_MEAN
_FORWARD_OPTIONS = IMAGE_OPTIONS | {"DATA": PIXEL_NAMES, "METHOD": _METHODS}
KERNELS = {
    "regions/join_boxes": Kernel(combinations(BOX=FLOAT_NAMES, REAL=COMPUTE_NAMES), _join_case),
    "regions/roi_backward": Kernel(
        combinations(**IMAGE_OPTIONS | {"VECTORED": (0,)}, METHOD=_METHODS), _backward_case, is_wide
    ),
    "regions/roi_forward": Kernel(
        [
            options
            for options in combinations(**_FORWARD_OPTIONS, LEVELS=(1, MAX_LEVELS))
            if _is_used(**options)
        ],
        _forward_case,
        is_wide,
    ),
}

_IMAGES, _ONE_LAUNCH = noise(2, 8, 13, 17), (1, 0, 0)
_Call = partial(GpuCall, counts=_ONE_LAUNCH, mixes_devices=True)
GPU_CALLS = {
    "roi_align": _Call(cuvision.roi_align, _IMAGES, BOXES, 3),
    "roi_align-batched": _Call(cuvision.roi_align, _IMAGES, noise(2, 5, 4), 3),
    "roi_align-list": _Call(
        cuvision.roi_align, noise(20, 8, 13, 17), [noise(3, 4)] * 20, 3, counts=(2, 0, 60 * 5 * 4)
    ),
    "roi_pool": _Call(cuvision.roi_pool, _IMAGES, BOXES, 3),
    "ps_roi_align": _Call(cuvision.ps_roi_align, _IMAGES, BOXES, 2),
    "roi_align_rotated": _Call(cuvision.roi_align_rotated, _IMAGES, noise(2, 3, 5) + 5, 3),
    "multiscale_roi_align": GpuCall(
        cuvision.multiscale_roi_align,
        [_IMAGES, noise(2, 8, 7, 9)],
        BOXES * np.float32([1, 40, 40, 40, 40]),
        3,
        [1 / 16, 1 / 32],
        counts=_ONE_LAUNCH,
    ),
    "roi_align_backward": GpuCall(
        cuvision.roi_align_backward, noise(9, 8, 3, 3), _IMAGES, BOXES, 3, counts=_ONE_LAUNCH
    ),
}

THREADED = {
    "roi_align-slabs": lambda: cuvision.roi_align(FEATURES, scenes.regions(300, 2), 7, 1 / 8),
    "roi_align-in-place": lambda: cuvision.roi_align(
        FEATURES[:, :3], scenes.regions(300, 2), 28, 1 / 8
    ),
}


def _draw_regions(name, is_backward, draw):
    has_dtype = name in ("roi_align", "roi_align_rotated") and not is_backward
    size, layout = (draw.choice([1, 2, 4]), draw.choice([1, 2, 4])), draw.choice(LAYOUTS)
    channels = draw.choice([1, 5]) * size[0] * size[1] if name.startswith("ps") else draw.channels()
    batch, count = draw.randint(1, 3), draw.randint(1, 3)
    images = drawn_images(draw, batch, channels, *draw.lengths(2, 11), may_be_uint8=has_dtype)
    boxes = draw.numbers(batch, count, 4, low=-3, high=14, step=draw.choice([1, 1 / 4]))
    if "rotated" in name:  # at no right angle, which would put samples on the image's edge
        boxes = np.concatenate([boxes, np.full((batch, count, 1), 37, boxes.dtype)], -1)
    indices = np.repeat(np.arange(batch), count)[:, None].astype(boxes.dtype)
    table = np.concatenate([indices, boxes.reshape(len(indices), -1)], 1)
    options = {"output_size": size, "spatial_scale": draw.choice([0.5, 1])}
    if "align" in name:
        options["sampling_ratio"] = draw.choice([-1, 1, 2])
    if name.endswith("roi_align") and not name.startswith("ps"):
        options["aligned"] = draw.flag()
    first, levels = "input", [images]
    if OPS[name].is_pyramid:
        first, levels = "features", [images, images[:, :, ::2, ::2]]
        options["spatial_scales"] = options["spatial_scale"], options.pop("spatial_scale") / 2
        options |= {"canonical_scale": 7.3, "canonical_level": 1}

    def pool(levels):
        module = roi_pool if name.endswith("pool") else roi_align
        return getattr(module, name)(levels if first == "features" else levels[0], table, **options)

    given = [in_layout(level, layout) for level in levels]
    arguments = {first: given if first == "features" else given[0], "layout": layout, **options}
    arguments["boxes"] = draw.choice([table, boxes, list(boxes)])
    if not is_backward:
        arguments |= result_options(draw) if has_dtype else {}
        out_layout = arguments.get("out_layout", layout)
        op = getattr(cuvision, name)

        def expected():
            low, high = (
                pool([np.where(np.isfinite(level), level, stand_in) for level in levels])
                for stand_in in (images.dtype.type(2), images.dtype.type(3))
            )
            arrays = pool(levels), np.where(low == high, low, np.nan)
            return [Either(*(in_layout(array, out_layout) for array in arrays))]

        return call_on_images(op, images, arguments, expected)

    shape = len(table), channels // (size[0] * size[1] if name.startswith("ps") else 1), *size
    grads = draw.data(*shape, dtype=draw.choice(draw.floats), may_be_special=False)

    def check(place, gradient):
        """The adjoint identity. A maximum is linear only along its own input."""
        assert gradient.shape == given[place].shape
        for _ in range(2):
            probes = [np.zeros(level.shape, level.dtype) for level in levels]
            probes[place] = draw.data(*levels[place].shape, may_be_special=False)
            probes = levels if name == "roi_pool" else probes
            terms = gradient.astype("f8") * in_layout(probes[place], layout).astype("f8")
            expected = pool(probes) * grads.astype("f8")
            if np.isfinite(probes[place].astype("f8")).all():
                sizes = np.abs(terms).sum(), np.nansum(np.abs(expected)) + 1
                error = abs(terms.sum() - np.nansum(expected))
                assert error <= draw.rounding(gradient.dtype, sizes[0], draw.real, sizes[1])

    arguments |= {"grad_output": in_layout(grads, layout), "deterministic": draw.flag()}
    checks = [partial(check, place) for place in range(len(levels))]
    return call_on_images(getattr(cuvision, f"{name}_backward"), images, arguments, lambda: checks)


PROPERTIES = both_ways(_draw_regions, *OPS)
