from functools import partial

import numpy as np
import pytest

from cuvision import grid_sample, ms_deform_attn, ms_deform_attn_backward
from tests.ops.sampling.helpers import LEVELS, assert_slopes_close, attention_scene
from tests.ops.sampling.reference import ms_deform_attn as reference
from tests.support.helpers import FLOATS, INF, NAN, VIEWS, assert_close, assert_refused, noise


def check(backend, grads, *arguments, view=None, deterministic=False):
    value, sizes, locations, weights = arguments
    given = [view(array) if view and array is not sizes else array for array in (grads, *arguments)]
    result = backend.call(ms_deform_attn, *given[1:])
    assert_close(result, reference.ms_deform_attn(*arguments), value.dtype)
    gradients = backend.call(ms_deform_attn_backward, *given, deterministic=deterministic)
    expected = reference.attention_gradients(grads, *arguments)
    assert_close(gradients.value, expected["value"], value.dtype)
    assert_close(gradients.attention_weights, expected["attention_weights"], weights.dtype)
    slopes = expected["sampling_locations"]
    assert_slopes_close(gradients.sampling_locations, slopes, locations.dtype, np.max(sizes))
    return result, gradients


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("deterministic", [False, True])
def test_matches_the_reference(backend, dtype, deterministic):
    check(backend, *attention_scene(dtype=dtype), deterministic=deterministic)


def test_equals_its_definition_in_terms_of_grid_sample(backend):
    arguments = attention_scene(dtype="f8")[1:]
    expected = reference.ms_deform_attn(*arguments, partial(backend.call, grid_sample))
    assert_close(backend.call(ms_deform_attn, *arguments), expected, "f8")


@pytest.mark.parametrize("channels", [1, 33, 64, 150])
def test_channel_counts(backend, channels):
    check(backend, *attention_scene(channels))


@pytest.mark.parametrize(
    ("sizes", "points", "heads"),
    [([(1, 7)], 1, 1), ([(4, 4)] * 4, 4, 8), ([(5, 1), (2, 2)], 19, 3), ([(1, 2)] * 64, 1, 1)],
    ids=["one", "usual", "many-points", "many-levels"],
)
def test_levels_points_and_heads(backend, sizes, points, heads):
    check(backend, *attention_scene(sizes=sizes, points=points, heads=heads))


@pytest.mark.parametrize("view", VIEWS)
def test_views(backend, view):
    check(backend, *attention_scene(), view=VIEWS[view])


def test_half_locations_and_weights(backend):
    grads, value, sizes, locations, weights = attention_scene(dtype="f2")
    check(
        backend,
        grads,
        value,
        np.array(sizes).tolist(),
        locations.astype("f2"),
        weights.astype("f2"),
    )


def test_finite_differences_of_the_forward_in_float64(backend):
    grads, *arguments = attention_scene(dtype="f8")
    gradients = vars(backend.call(ms_deform_attn_backward, grads, *arguments)).values()
    for position, gradient in zip((0, 2, 3), gradients, strict=True):
        change, losses = noise(*gradient.shape, dtype="f8", seed=1), []
        for step in (1e-4, -1e-4):
            moved = list(arguments)
            moved[position] = moved[position] + step * change
            losses.append((backend.call(ms_deform_attn, *moved) * grads).sum())
        assert (gradient * change).sum() == pytest.approx((losses[0] - losses[1]) / 2e-4, abs=1e-9)


def test_locations_that_are_far_or_not_finite(backend):
    grads, value, sizes, locations, weights = attention_scene()
    locations[0, 0, 0, 0, :, 0], locations[0, 1, 1, 2, :, 1] = (INF, -INF, 1e30), (-1e30, INF, 3e38)
    locations[1, 2, 0, 1, 1, 0] = locations[1, 0, 1, 2, 0, 1] = NAN
    result, gradients = check(backend, grads, value, sizes, locations, weights)
    assert np.isnan(result).sum() == 2 * 32
    assert [np.isnan(gradient).sum() for gradient in vars(gradients).values()] == [0, 4, 2]


def test_a_nan_pixel_that_no_tap_reads_spoils_nothing(backend):
    grads, value, sizes, locations, weights = attention_scene()
    # Those that are nearest to the taps outside, and next in memory to the first level's last.
    value[:, [0, 8, 45, 54]] = NAN
    locations[..., 0, :, :], locations[..., 1, :, :] = [(-0.2, 0), (1.2, -0.2), (0.98, 1.01)], -0.4
    result, gradients = check(backend, grads, value, sizes, locations, weights)
    assert all(np.isfinite(array).all() for array in (result, *vars(gradients).values()))


def test_wrt(backend):
    call = partial(backend.call, ms_deform_attn_backward, *attention_scene(), deterministic=True)
    for name, expected in vars(call()).items():
        alone = vars(call(wrt=name)).copy()
        np.testing.assert_array_equal(alone.pop(name), expected)
        assert list(alone.values()) == [None, None]


@pytest.mark.parametrize("empty", ["batch", "heads", "channels", "points", "queries"])
def test_empty_arrays(backend, empty):
    n = dict.fromkeys(["batch", "heads", "channels", "points", "queries"], 2) | {empty: 0}
    value = noise(n["batch"], 4, n["heads"], n["channels"])
    weights = noise(n["batch"], n["queries"], n["heads"], 1, n["points"])
    arguments = value, [(2, 2)], noise(*weights.shape, 2), weights
    result = backend.call(ms_deform_attn, *arguments)
    shape = n["batch"], n["queries"], n["heads"] * n["channels"]
    np.testing.assert_array_equal(result, np.zeros(shape, np.float32), strict=True)
    gradients = vars(backend.call(ms_deform_attn_backward, noise(*shape), *arguments)).values()
    for gradient, argument in zip(gradients, (value, *arguments[2:]), strict=True):
        np.testing.assert_array_equal(gradient, np.zeros_like(argument), strict=True)


def test_spatial_shapes_may_be_a_host_array_but_not_a_gpus(gpu):
    value, sizes, *samples = gpu.put(list(attention_scene()[1:]))
    assert (
        ms_deform_attn(value, np.int32(sizes), *samples) == ms_deform_attn(value, sizes, *samples)
    ).all()
    with pytest.raises(ValueError, match=r"spatial_shapes must be on the host.*tolist"):
        ms_deform_attn(value, gpu.put(np.array(sizes)), *samples)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        (
            {"value": noise(2, 67, 64)},
            ValueError,
            r"value must be \[B, S, heads, D\].*split the heads",
        ),
        ({"value": np.zeros((2, 67, 2, 32), np.uint8)}, TypeError, "value must be float16"),
        (
            {"spatial_shapes": LEVELS[:2]},
            ValueError,
            "spatial_shapes must be .* sum to value's S of 67",
        ),
        (
            {"spatial_shapes": [(-6, -9), (3, 4), (1, 1)]},
            ValueError,
            "spatial_shapes must be positive",
        ),
        (
            {"spatial_shapes": [(6.0, 9), (3, 4), (1, 1)]},
            TypeError,
            "spatial_shapes must hold integers",
        ),
        (
            {"spatial_shapes": [1, 67]},
            ValueError,
            r"spatial_shapes must be a \(height, width\) for each",
        ),
        ({"spatial_shapes": [(1, 1)] * 67}, ValueError, "spatial_shapes must be .* 1 to 64 levels"),
        (
            {"sampling_locations": noise(2, 3, 2, 9, 2)},
            ValueError,
            r"sampling_locations must be \[2, Q, 2, 3, points, 2\]",
        ),
        (
            {"attention_weights": noise(2, 3, 2, 9)},
            ValueError,
            r"attention_weights must be \(2, 3, 2, 3, 3\)",
        ),
    ],
)
def test_bad_input(backend, change, error, message):
    names = "value", "spatial_shapes", "sampling_locations", "attention_weights"
    grads, *given = attention_scene()
    arguments = dict(zip(names, given, strict=True)) | change
    assert_refused(backend, ms_deform_attn, arguments, error, message)
    assert_refused(
        backend, ms_deform_attn_backward, arguments | {"grad_output": grads}, error, message
    )
