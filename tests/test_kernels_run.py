"""The covering set of kernel variants gives the right answers, under every schedule."""

import contextlib
import itertools

import numpy as np
import pytest

import cuvision
from cuvision._core.sampling import MODES
from cuvision._gpu.sources import compiler_flags
from tests.emulator import control
from tests.reference.grid_sample import grid_sample
from tests.reference.nms import nms
from tests.reference.roi_align import roi_align
from tests.support import assert_close, noise
from tests.test_grid_sample import make_grid
from tests.test_nms import scene
from tests.test_roi_align import BOXES
from tests.variants import VARIANTS, covering_set, label


def schedules():
    if not control.IS_ACTIVE:
        return [contextlib.nullcontext()]
    return itertools.starmap(
        control.schedule, itertools.product(control.WARP_SIZES, control.ORDERS)
    )


def images_for(options):
    images = noise(2, 13, 17, 8 if options["VECTORED"] else 5, dtype=options["DATA"])
    return images.transpose(0, 3, 1, 2)


def grid_sample_case(options):
    mode = {taps: name for name, taps in MODES.items()}[options["TAPS"]]
    arguments = images_for(options), make_grid(2, 9, 17, options["GRID"]), mode, "reflection"
    return cuvision.grid_sample, arguments, grid_sample(*arguments)


def roi_align_case(options):
    arguments = images_for(options), BOXES, (3, 4)
    return cuvision.roi_align, arguments, roi_align(*arguments)


def join_boxes_case(options):
    images, table = (
        noise(2, 3, 13, 17, dtype=options["REAL"]),
        BOXES[[0, 2, 1]].astype(options["BOX"]),
    )
    return (
        cuvision.roi_align,
        (images, [table[:2, 1:], table[2:, 1:]], 2),
        roi_align(images, table, 2),
    )


def nms_case(options):
    scores = noise(600, low=0, high=500).astype(options.get("SCORE", "float32"))
    arguments = scene(600, options.get("BOX", "float32")), scores, 0.5
    return cuvision.nms, arguments, nms(*arguments)


CASES = {
    "grid_sample": grid_sample_case,
    "join_boxes": join_boxes_case,
    "nms": nms_case,
    "ranking": nms_case,
    "roi_align": roi_align_case,
}


@pytest.fixture
def compiled(cupy, monkeypatch):
    """The compiler flags of each kernel that is loaded from here on."""
    from cuvision._gpu.loader import load_kernel

    flags, raw_kernel = [], cupy.RawKernel
    load_kernel.cache_clear()
    monkeypatch.setattr(
        cupy, "RawKernel", lambda *given: flags.append(given[2]) or raw_kernel(*given)
    )
    return flags


@pytest.mark.parametrize(
    ("source", "options"),
    [
        pytest.param(source, options, id=f"{source}-{label(options)}")
        for source in VARIANTS
        for options in covering_set(source)
    ],
)
def test_variant(gpu, compiled, monkeypatch, source, options):
    if options.get("INDEX") == "int64":
        monkeypatch.setattr("cuvision._gpu.images.NARROW_INDEX_LIMIT", 0)
    op, arguments, expected = CASES[source](options)
    for schedule in schedules():
        with schedule:
            result = gpu.call(op, *arguments)
        if expected.dtype.kind == "i":
            np.testing.assert_array_equal(result, expected)
        else:
            assert_close(result, expected, arguments[0].dtype)
    assert compiler_flags(options, gpu.xp.cuda.runtime.is_hip) in compiled


@pytest.mark.parametrize("dtype", ["float16", "float64", "int64"])
def test_ranking_by_library_sort(gpu, monkeypatch, dtype):
    monkeypatch.setattr("cuvision._gpu.ranking.MOST_TO_COUNT", 0)
    arguments = scene(300), noise(300, low=-50, high=50).astype(dtype)[::-1], 0.5
    np.testing.assert_array_equal(gpu.call(cuvision.nms, *arguments), nms(*arguments))


def test_nms_across_chunks_under_every_schedule(gpu, monkeypatch):
    # Fewer blocks than tiles of kept boxes, as with very many boxes, so that each takes several.
    monkeypatch.setattr("cuvision._gpu.nms._MOST_KEPT_TILES", 2)
    monkeypatch.setattr("cuvision._gpu.nms._CHUNK", 512)
    arguments = scene(1700), noise(1700), 0.625
    expected = nms(*arguments)
    assert len(expected) > 512
    for schedule in schedules():
        with schedule:
            np.testing.assert_array_equal(gpu.call(cuvision.nms, *arguments), expected)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_blocks_that_take_all_the_channels(gpu, monkeypatch, layout):
    # As when there are regions or locations enough to fill a GPU.
    monkeypatch.setattr("cuvision._gpu.roi_align.ENOUGH_BLOCKS", 1)
    monkeypatch.setattr("cuvision._gpu.grid_sample.ENOUGH_BLOCKS", 1)
    images = noise(2, 300, 13, 17)
    axes = (0, 2, 3, 1) if layout == "NHWC" else (0, 1, 2, 3)
    for op, reference, arguments in [
        (cuvision.roi_align, roi_align, (BOXES, 7, 1, 2)),
        (cuvision.grid_sample, grid_sample, (make_grid(2, 5, 5),)),
    ]:
        result = gpu.call(op, images.transpose(axes).copy(), *arguments, layout=layout)
        assert_close(result, reference(images, *arguments).transpose(axes), images.dtype)


def test_more_regions_than_one_launch_takes(gpu, monkeypatch):
    monkeypatch.setattr("cuvision._gpu.roi_align.MOST_BLOCKS_X", 4)
    arguments = noise(2, 3, 13, 17), BOXES, (17, 2), 1, 1
    assert_close(gpu.call(cuvision.roi_align, *arguments), roi_align(*arguments), np.float32)
