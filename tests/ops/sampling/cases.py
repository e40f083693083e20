"""This family's rows in the shared tests. ``tests/support/cases.py`` describes the tables."""

from functools import partial

import numpy as np

import cuvision
from benchmarks import scenes
from cuvision._core.dtypes import compute_dtype_for
from cuvision._ops.sampling.modes import MODES
from tests.ops.sampling.helpers import attention_scene, make_grid, smooth_grid
from tests.ops.sampling.reference import affine_grid as lattice
from tests.ops.sampling.reference import grid_sample as reference
from tests.ops.sampling.reference import ms_deform_attn as attention
from tests.ops.sampling.reference import warp as warped
from tests.support.cases import FEATURES, GpuCall, Kernel, both_ways, gives, gradient
from tests.support.draws import Either, call_on_images, drawn_images, result_options
from tests.support.helpers import LAYOUTS, frames, in_layout, noise
from tests.support.scenes import SHIFTS, TILT
from tests.support.variants import (
    COMPUTE_NAMES,
    FLOAT_NAMES,
    IMAGE_OPTIONS,
    SUM_OPTIONS,
    channels_for,
    combinations,
    is_wide,
    with_integers,
)


def _images_for(options):
    shape = 2, *(5, 13, 17)[-options.get("DIMS", 2) :], channels_for(options)
    images = noise(*shape) if options["DATA"] in FLOAT_NAMES else noise(*shape, low=0, high=1.99)
    return np.moveaxis(images.astype(options["DATA"]), -1, 1)


def _mode_for(options):
    return {taps: name for name, taps in MODES.items()}[options["TAPS"]]


def _float_for(options):
    """The data's dtype, or what integers are to become."""
    return options["DATA"] if options["DATA"] in FLOAT_NAMES else "float32"


def _grid_sample_case(options):
    dtype = _float_for(options)
    grid = make_grid(2, *(2, 5, 17)[-options["DIMS"] :], dtype=dtype)
    arguments = _images_for(options), grid, _mode_for(options), "reflection"
    op = partial(cuvision.grid_sample, dtype=dtype)
    return gives(reference.grid_sample(*arguments), op, *arguments, rounded_to=dtype)


def _warp_case(options):
    matrix = TILT.astype(options.get("MATRIX", "float64"))
    if "MATRIX" in options:
        options = {"DATA": options["REAL"], "VECTORED": 0, "TAPS": 2}
    images, dtype = _images_for(options), _float_for(options)
    settings = {"mode": _mode_for(options), "scale": 0.5, "offset": -0.25}
    settings["fill"] = noise(images.shape[1]).tolist()
    arguments, op = (images, matrix, (9, 17)), partial(cuvision.warp, dtype=dtype, **settings)
    return gives(warped.warp(*arguments, **settings), op, *arguments, rounded_to=dtype)


def _sample_backward_case(wrt, options):
    options = {"TAPS": 2, "DIMS": 2, "VECTORED": 0, "EXACT": 1} | options
    images, dtype = _images_for(options), _float_for(options)
    compute_dtype = compute_dtype_for(images.dtype)
    grid = smooth_grid(2, images.shape[2:], (2, 2, 9)[-options["DIMS"] :], compute_dtype)
    grads = noise(*images.shape[:2], *grid.shape[1:-1], dtype=dtype) / 8
    arguments = grads.astype(dtype), images, grid, _mode_for(options)
    if wrt == "input":
        expected = reference.input_gradient(*arguments, normalized=False)
    else:
        expected = reference.grid_gradient(*arguments, step=1 / 16, normalized=False)
    op = gradient(
        cuvision.grid_sample_backward, wrt, normalized=False, deterministic=options["EXACT"]
    )
    return gives(expected, op, *arguments, rounded_to=dtype if wrt == "input" else compute_dtype)


def _attention_case(wrt, options):
    grads, *arguments = attention_scene(channels_for(options), options["DATA"])
    if wrt is None:
        expected = attention.ms_deform_attn(*arguments)
        return gives(expected, cuvision.ms_deform_attn, *arguments, rounded_to=grads.dtype)
    op = gradient(cuvision.ms_deform_attn_backward, wrt, deterministic=options.get("EXACT", 0))
    dtype = grads.dtype if wrt == "value" else compute_dtype_for(grads.dtype)
    expected = attention.attention_gradients(grads, *arguments)[wrt]
    return gives(expected, op, grads, *arguments, rounded_to=dtype)


def _affine_grid_case(options):
    """The forward and both sums."""
    size = (2, 1, *(2, 23, 47)[-options["DIMS"] :])
    theta = noise(2, options["DIMS"], options["DIMS"] + 1, dtype=options["REAL"])
    count = np.prod(size[2:]).item()

    def op(theta):
        return cuvision.affine_grid_backward(cuvision.affine_grid(theta, size), theta, size) / count

    expected = lattice.affine_grid_backward(lattice.affine_grid(theta, size), size) / count
    return gives(expected, op, theta, rounded_to=theta.dtype)


_TAPS, _DIMS, _EXACT = (4, 2, 1), (2, 3), (0, 1)
KERNELS = {
    "common/finish_sums": Kernel(
        combinations(DATA=FLOAT_NAMES), partial(_sample_backward_case, "input")
    ),
    "common/prepare_matrices": Kernel(
        combinations(MATRIX=FLOAT_NAMES, REAL=COMPUTE_NAMES), _warp_case
    ),
    "sampling/affine_grid": Kernel(combinations(REAL=COMPUTE_NAMES, DIMS=_DIMS), _affine_grid_case),
    "sampling/grid_sample": Kernel(with_integers(TAPS=_TAPS, DIMS=_DIMS), _grid_sample_case),
    "sampling/grid_sample_backward_grid": Kernel(
        with_integers(TAPS=(4, 2), DIMS=_DIMS),
        partial(_sample_backward_case, "grid"),
        lambda options: is_wide(options) and (options["TAPS"], options["DIMS"]) == (4, 3),
    ),
    "sampling/grid_sample_backward_input": Kernel(
        combinations(**SUM_OPTIONS, TAPS=_TAPS, DIMS=_DIMS, EXACT=_EXACT),
        partial(_sample_backward_case, "input"),
    ),
    "sampling/ms_deform_attn": Kernel(
        combinations(**IMAGE_OPTIONS), partial(_attention_case, None)
    ),
    "sampling/ms_deform_attn_backward_samples": Kernel(
        combinations(**IMAGE_OPTIONS), partial(_attention_case, "attention_weights")
    ),
    "sampling/ms_deform_attn_backward_value": Kernel(
        combinations(**SUM_OPTIONS, EXACT=_EXACT), partial(_attention_case, "value")
    ),
    "sampling/warp": Kernel(with_integers(TAPS=_TAPS), _warp_case),
}


def _warp_frame(frames, matrix):
    transform = {"fill": 114, "scale": [0.1, 0.2, 0.3], "offset": np.float32([1, 2, 3])}
    return cuvision.warp(
        frames[..., ::-1], matrix, 9, **transform, layout="NHWC", out_layout="NCHW", dtype="f4"
    )


_SAMPLED = noise(2, 3, 4, 4), noise(2, 3, 5, 7), noise(2, 4, 4, 2)
_ATTENDED, _FRAMES, _ONE_LAUNCH = attention_scene(), frames(2, 5, 7, 3) // 32, (1, 0, 0)
_of_sample = partial(gradient, cuvision.grid_sample_backward)
_of_attention = partial(gradient, cuvision.ms_deform_attn_backward)
GPU_CALLS = {
    "grid_sample": GpuCall(
        cuvision.grid_sample, *_SAMPLED[1:], counts=_ONE_LAUNCH, mixes_devices=True
    ),
    "grid_sample-input": GpuCall(_of_sample("input"), *_SAMPLED, counts=_ONE_LAUNCH),
    "grid_sample-input-exact": GpuCall(
        _of_sample("input", deterministic=True), *_SAMPLED, counts=(3, 0, _SAMPLED[1].size * 12)
    ),
    "grid_sample-grid": GpuCall(
        _of_sample("grid", normalized=False), *_SAMPLED, counts=_ONE_LAUNCH
    ),
    "warp": GpuCall(lambda given: _warp_frame(given, SHIFTS[0]), _FRAMES, counts=_ONE_LAUNCH),
    "warp-matrices": GpuCall(_warp_frame, _FRAMES, SHIFTS, counts=(2, 0, 2 * 9 * 4)),
    "affine_grid": GpuCall(cuvision.affine_grid, SHIFTS, (2, 1, 4, 4), counts=_ONE_LAUNCH),
    "affine_grid_backward": GpuCall(
        cuvision.affine_grid_backward,
        noise(2, 40, 40, 2) / 64,
        SHIFTS,
        (2, 1, 40, 40),
        counts=(2, 0, 2 * 2 * 6 * 4),
    ),
    "ms_deform_attn": GpuCall(cuvision.ms_deform_attn, *_ATTENDED[1:], counts=_ONE_LAUNCH),
    "ms_deform_attn-value": GpuCall(_of_attention("value"), *_ATTENDED, counts=_ONE_LAUNCH),
    "ms_deform_attn-weights": GpuCall(
        _of_attention("attention_weights"), *_ATTENDED, counts=(1, 0, _ATTENDED[3].nbytes)
    ),
}


def _sample(images, size):
    return cuvision.grid_sample(images, scenes.turned_grid(len(images), *size))


def _sample_backward(images, grid):
    return cuvision.grid_sample_backward(noise(*images.shape[:2], *grid.shape[1:-1]), images, grid)


def _attend():
    arguments = (
        noise(2, 320, 8, 32),
        [(16, 16), (8, 8)],
        noise(2, 400, 8, 2, 4, 2),
        noise(2, 400, 8, 2, 4),
    )
    return cuvision.ms_deform_attn(*arguments), cuvision.ms_deform_attn_backward(
        noise(2, 400, 256), *arguments
    )


THREADED = {
    "grid_sample-in-place": lambda: _sample(FEATURES[:, :3], (301, 299)),
    "grid_sample-slabs": lambda: _sample(FEATURES, (101, 99)),
    "grid_sample-one-slab": lambda: _sample(FEATURES[:1, :32], (201, 199)),
    "grid_sample_backward-one-grid": lambda: _sample_backward(
        FEATURES[:, :3], scenes.turned_grid(1, 301, 299)
    ),
    "grid_sample_backward-scattered": lambda: _sample_backward(
        FEATURES[:1, :3], noise(1, 301, 299, 2)
    ),
    "grid_sample_backward-slabs": lambda: _sample_backward(
        FEATURES, scenes.turned_grid(2, 101, 99)
    ),
    "warp": lambda: cuvision.warp(FEATURES[:, :3], [[3, 0.2, 0], [-0.2, 3, 9]], 300),
    "affine_grid_backward": lambda: cuvision.affine_grid_backward(
        noise(2, 700, 700, 2), noise(2, 2, 3), (2, 1, 700, 700)
    ),
    "ms_deform_attn": _attend,
}


_BY_DIFFERENCES = 1e-7


def _sampling_options(draw, channels):
    return {
        "mode": draw.choice(["bilinear", "bilinear", "nearest", "bicubic"]),
        "padding_mode": draw.choice(["zeros", "border", "reflection"]),
        "fill": draw.choice([0, 0.5, draw.data(channels, dtype="f4", may_be_special=False)]),
    }


def _draw_grid_sample(_name, is_backward, draw):
    dims, batch, channels = draw.choice([2, 2, 3]), draw.randint(1, 2), draw.channels()
    images = drawn_images(
        draw, batch, channels, *draw.lengths(dims, 9), may_be_uint8=not is_backward
    )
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
        arguments |= result_options(draw)

        def expected():
            return [
                in_layout(reference.grid_sample(images, grid, **options), arguments["out_layout"])
            ]

        return call_on_images(cuvision.grid_sample, images, arguments, expected)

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
    return call_on_images(
        cuvision.grid_sample_backward, images, arguments, gradients, _BY_DIFFERENCES
    )


def _draw_affine_grid(_name, is_backward, draw):
    dims, aligns = draw.choice([2, 3]), draw.flag()
    size = draw.randint(1, 3), 1, *draw.lengths(dims - 1, 3), draw.choice([1, 2, 19])
    theta = draw.numbers(size[0], dims, dims + 1, low=-2, high=2, special=0)
    arguments = {"theta": theta, "size": size, "align_corners": aligns}
    if not is_backward:
        expected = lambda: [lattice.affine_grid(theta, size, aligns)]
        return call_on_images(cuvision.affine_grid, theta, arguments, expected)
    grads = arguments["grad_output"] = draw.data(size[0], *size[2:], dims)
    expected = lambda: [lattice.affine_grid_backward(grads, size, aligns)]
    return call_on_images(cuvision.affine_grid_backward, theta, arguments, expected)


def _draw_ms_deform_attn(_name, is_backward, draw):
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
        return call_on_images(cuvision.ms_deform_attn, value, arguments, expected)
    grads = draw.data(batch, queries, heads * channels)
    arguments |= {"grad_output": grads, "deterministic": draw.flag()}
    expected = lambda: list(attention.attention_gradients(grads, *given).values())
    return call_on_images(
        cuvision.ms_deform_attn_backward, value, arguments, expected, _BY_DIFFERENCES
    )


PROPERTIES = {
    **both_ways(_draw_grid_sample, "grid_sample"),
    **both_ways(_draw_affine_grid, "affine_grid"),
    **both_ways(_draw_ms_deform_attn, "ms_deform_attn"),
}
