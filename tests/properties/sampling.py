"""The region ops, and those that sample at given locations."""

from functools import partial

import numpy as np

import cuvision
from tests.properties.draws import Call, Either
from tests.reference import affine_grid as lattice
from tests.reference import grid_sample as reference
from tests.reference import ms_deform_attn as attention
from tests.reference import roi_align, roi_pool
from tests.reference import warp as warped
from tests.region_ops import OPS
from tests.support import in_layout, noise

LAYOUTS = ("NCHW", "NHWC")
_BY_DIFFERENCES = 1e-7


def _images(draw, *shape, may_be_uint8):
    return draw.data(
        *shape, dtype="u1" if may_be_uint8 and draw.integers and draw.flag(0.2) else None
    )


def _call(op, images, arguments, expected, slack=0):
    real = np.float64 if images.dtype == np.float64 else np.float32
    return Call(op, arguments, expected, real, slack)


def _result_options(draw):
    dtypes = [None, *draw.floats, *draw.integers[1:2]]
    return {"out_layout": draw.choice(LAYOUTS), "dtype": draw.choice([None, draw.choice(dtypes)])}


def regions(name, is_backward, draw):
    has_dtype = name in ("roi_align", "roi_align_rotated") and not is_backward
    size, layout = (draw.choice([1, 2, 4]), draw.choice([1, 2, 4])), draw.choice(LAYOUTS)
    channels = draw.choice([1, 5]) * size[0] * size[1] if name.startswith("ps") else draw.channels()
    batch, count = draw.randint(1, 3), draw.randint(1, 3)
    images = _images(draw, batch, channels, *draw.lengths(2, 11), may_be_uint8=has_dtype)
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
        arguments |= _result_options(draw) if has_dtype else {}
        out_layout = arguments.get("out_layout", layout)
        op = getattr(cuvision, name)

        def expected():
            low, high = (
                pool([np.where(np.isfinite(level), level, stand_in) for level in levels])
                for stand_in in (images.dtype.type(2), images.dtype.type(3))
            )
            arrays = pool(levels), np.where(low == high, low, np.nan)
            return [Either(*(in_layout(array, out_layout) for array in arrays))]

        return _call(op, images, arguments, expected)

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
    return _call(getattr(cuvision, f"{name}_backward"), images, arguments, lambda: checks)


def _sampling_options(draw, channels):
    return {
        "mode": draw.choice(["bilinear", "bilinear", "nearest", "bicubic"]),
        "padding_mode": draw.choice(["zeros", "border", "reflection"]),
        "fill": draw.choice([0, 0.5, draw.data(channels, dtype="f4", may_be_special=False)]),
    }


def grid_sample(is_backward, draw):
    dims, batch, channels = draw.choice([2, 2, 3]), draw.randint(1, 2), draw.channels()
    images = _images(draw, batch, channels, *draw.lengths(dims, 9), may_be_uint8=not is_backward)
    size = (*draw.lengths(dims - 1, 2), draw.choice([1, 5, 5 if is_backward else 19]))
    layout, options = draw.choice(LAYOUTS), _sampling_options(draw, channels)
    if draw.flag():
        options["align_corners"], span = draw.flag(), {"low": -2, "high": 2, "step": 1 / 64}
    else:
        options["normalized"], span = False, {"low": -4, "high": 12, "step": 1 / 16}
    if is_backward:  # whose reference must keep off the kinks, which whole numbers are on
        span |= {"dtype": draw.choice(draw.floats), "special": 0}
    elif draw.flag():
        span["step"] = draw.choice([1, 1 / 2])
    grid = draw.numbers(draw.choice([1, batch]), *size, dims, **span)
    arguments = {"input": in_layout(images, layout), "grid": grid, "layout": layout, **options}
    if not is_backward:
        arguments |= _result_options(draw)

        def expected():
            return [
                in_layout(reference.grid_sample(images, grid, **options), arguments["out_layout"])
            ]

        return _call(cuvision.grid_sample, images, arguments, expected)

    grads = draw.data(batch, channels, *size, dtype=draw.choice(draw.floats))

    def gradients():
        unfilled = {name: value for name, value in options.items() if name != "fill"}
        of_input = reference.input_gradient(grads, images, grid, **unfilled)
        of_grid = reference.grid_gradient(grads, images, grid, **options)
        # Differences of NaNs are NaN even where the sample does not move with its location.
        tidy = [noise(*array.shape, dtype="f8") for array in (grads, images)]
        is_flat = np.abs(reference.grid_gradient(*tidy, grid, **options)) < 1e-9
        return [in_layout(of_input, layout), Either(of_grid, np.where(is_flat, 0, np.nan))]

    arguments |= {"grad_output": in_layout(grads, layout), "deterministic": draw.flag()}
    return _call(cuvision.grid_sample_backward, images, arguments, gradients, _BY_DIFFERENCES)


def warp(draw):
    channels, size, layout = draw.channels(), draw.lengths(2, 18), draw.choice(LAYOUTS)
    images = _images(draw, draw.randint(1, 2), channels, *draw.lengths(2, 19), may_be_uint8=True)
    matrix = draw.numbers(2, 3, low=-2, high=2, special=0)
    if draw.flag(0.4):  # a resize
        matrix[0, 1] = matrix[1, 0] = 0
    options = _sampling_options(draw, channels) | {"inverse": True}
    options |= {"scale": draw.choice([1, -0.5]), "offset": draw.choice([0, 2])}
    arguments = {"input": in_layout(images, layout), "matrix": matrix, "output_size": size}
    arguments |= options | _result_options(draw) | {"layout": layout}

    def expected():
        result = warped.warp(images, matrix.astype("f8"), size, **options)
        return [in_layout(result, arguments["out_layout"])]

    return _call(cuvision.warp, images, arguments, expected)


def affine_grid(is_backward, draw):
    dims, aligns = draw.choice([2, 3]), draw.flag()
    size = draw.randint(1, 3), 1, *draw.lengths(dims - 1, 3), draw.choice([1, 2, 19])
    theta = draw.numbers(size[0], dims, dims + 1, low=-2, high=2, special=0)
    arguments = {"theta": theta, "size": size, "align_corners": aligns}
    if not is_backward:
        expected = lambda: [lattice.affine_grid(theta, size, aligns)]
        return _call(cuvision.affine_grid, theta, arguments, expected)
    grads = arguments["grad_output"] = draw.data(size[0], *size[2:], dims)
    expected = lambda: [lattice.affine_grid_backward(grads, size, aligns)]
    return _call(cuvision.affine_grid_backward, theta, arguments, expected)


def ms_deform_attn(is_backward, draw):
    sizes = [draw.lengths(2, 5) for _ in range(draw.randint(1, 3))]
    (batch, queries, heads, points), channels = draw.lengths(4, 2), draw.channels()
    value = draw.data(batch, sum(map(np.prod, sizes)), heads, channels)
    shape = batch, queries, heads, len(sizes), points
    span = {"dtype": draw.choice(draw.floats), "special": 0} if is_backward else {}
    locations = draw.numbers(*shape, 2, low=-1, high=2, step=1 / 64, **span)
    weights = draw.numbers(*shape, low=-1, high=1, step=1 / 16, special=0)
    given = value, sizes, locations, weights
    arguments = {"value": value, "spatial_shapes": tuple(sizes)}
    arguments |= {"sampling_locations": locations, "attention_weights": weights}
    if not is_backward:
        expected = lambda: [attention.ms_deform_attn(*given)]
        return _call(cuvision.ms_deform_attn, value, arguments, expected)
    grads = draw.data(batch, queries, heads * channels)
    arguments |= {"grad_output": grads, "deterministic": draw.flag()}
    expected = lambda: list(attention.attention_gradients(grads, *given).values())
    return _call(cuvision.ms_deform_attn_backward, value, arguments, expected, _BY_DIFFERENCES)


CASES = {"warp": warp}
for suffix in ("", "_backward"):
    CASES |= {name + suffix: partial(regions, name, bool(suffix)) for name in OPS}
    for case in (grid_sample, affine_grid, ms_deform_attn):
        CASES[case.__name__ + suffix] = partial(case, bool(suffix))
