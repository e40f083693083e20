"""What is particular to `roi_pool` and to the position-sensitive ops."""

import numpy as np
import pytest

import cuvision
from cuvision import ps_roi_align, ps_roi_pool, ps_roi_pool_backward, roi_pool, roi_pool_backward
from tests.support.helpers import assert_refused, noise

NAN, INF = np.nan, np.inf
RAMP = np.tile(np.arange(80, dtype=np.float32), (1, 1, 3, 1))


@pytest.mark.parametrize(
    ("right", "expected"), [(0.49999997, 0), (0.5, 1), (1.5, 2), (2.5, 3), (-0.4, 0), (500, 79)]
)
def test_corners_round_half_away_from_zero_and_are_inside(backend, right, expected):
    assert backend.call(roi_pool, RAMP, np.float32([[0, 0, 0, right, 1]]), 1).item() == expected


def test_a_negative_half_rounds_out_of_the_image(backend):
    assert backend.call(roi_pool, RAMP + 5, np.float32([[0, -0.5, 0, -0.5, 1]]), 1).item() == 0


def test_bin_edges_are_computed_in_floats(backend):
    # 7 * (57 / 7) is a little over 57 in float32, so the last bin reaches one pixel further.
    result = backend.call(roi_pool, RAMP, np.float32([[0, 0, 0, 56, 1]]), (1, 7))
    assert result.ravel().tolist() == [8, 16, 24, 32, 40, 48, 57]


@pytest.mark.parametrize("deterministic", [False, True])
def test_ties_nan_and_infinities(backend, deterministic):
    rows = [[1, 7, 7, 7], [NAN, 2, NAN, 1], [NAN] * 4, [-INF] * 4, [-9, INF, INF, -3e38]]
    input, box = np.float32(rows).reshape(1, 5, 2, 2), np.float32([[0, 0, 0, 1, 1]])
    assert backend.call(roi_pool, input, box, 1).ravel().tolist() == [7, 2, -INF, -INF, INF]
    grads = np.ones((1, 5, 1, 1), np.float32)
    gradient = backend.call(roi_pool_backward, grads, input, box, 1, deterministic=deterministic)
    second, none = [0, 1, 0, 0], [0] * 4
    assert gradient.reshape(5, 4).tolist() == [second, second, none, none, second]


def test_ps_roi_pool_reads_neither_its_second_corner_nor_the_last_row_and_column(backend):
    assert backend.call(
        ps_roi_pool, RAMP, np.float32([[0, 2, 0, 5, 1]]), 1
    ).item() == pytest.approx(3)
    input, box = np.ones((1, 1, 3, 3), np.float32), np.float32([[0, 0, 0, 9, 9]])
    input[..., -1, :] = input[..., -1] = NAN
    assert backend.call(ps_roi_pool, input, box, 1).item() == 1
    gradient = backend.call(ps_roi_pool_backward, input[..., :1, :1], input, box, 1)
    assert gradient[0, 0].tolist() == [[0.25, 0.25, 0], [0.25, 0.25, 0], [0, 0, 0]]


def test_an_empty_region_gives_zero_under_adaptive_sampling(backend):
    assert backend.call(ps_roi_align, RAMP, np.float32([[0, 5, 1, 5, 1]]), 1).item() == 0


@pytest.mark.parametrize("name", ["ps_roi_align", "ps_roi_pool"])
@pytest.mark.parametrize("suffix", ["", "_backward"])
def test_channels_that_the_bins_do_not_divide(backend, name, suffix):
    arguments = {"input": noise(1, 50, 4, 4), "boxes": noise(1, 2, 4), "output_size": (3, 4)}
    arguments |= {"grad_output": noise(2, 4, 3, 4)} if suffix else {}
    message = "input's channels must be a multiple of the 3 × 4 = 12 bins of output_size, got 50"
    assert_refused(backend, getattr(cuvision, name + suffix), arguments, ValueError, message)


def test_uint8_is_refused(backend):
    arguments = {
        "input": np.zeros((1, 1, 4, 4), np.uint8),
        "boxes": noise(1, 2, 4),
        "output_size": 1,
    }
    assert_refused(backend, roi_pool, arguments, TypeError, "input must be float16.* got uint8")
