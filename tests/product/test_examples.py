"""The examples find what they look for, and the same on both backends."""

import json
import re
import warnings

import numpy as np
import pytest
from PIL import Image
from skimage import data

from tests.support.helpers import require, run_python


def run_example(name, output, *arguments, hide_cupy=True):
    """The emulator defers its streams, so work that strays from the example's own is lost."""
    code = f"""
        import runpy, sys
        if {hide_cupy}:
            sys.modules["cupy"] = None
        sys.path.insert(0, "examples")
        sys.argv = {[name, "--output", *map(str, (output, *arguments))]!r}
        runpy.run_path("examples/{name}.py", run_name="__main__")
    """
    as_shipped = {"NUMBA_BOUNDSCHECK": "0", "NUMBA_OPT": "3"}
    return run_python(code, **as_shipped, EMULATOR_DEFERS="1"), np.asarray(
        Image.open(output)
    ).astype(int)


@pytest.fixture(scope="module", params=["coins", "yolo", "segment", "two_stage"])
def on_the_cpu(request, tmp_path_factory):
    return request.param, *run_example(request.param, tmp_path_factory.mktemp("demo") / "cpu.png")


def test_on_the_cpu(on_the_cpu):
    assert "Backend: NumPy" in on_the_cpu[1]
    assert "Found 24 " in on_the_cpu[1]


@pytest.mark.usefixtures("cupy")
def test_a_gpu_draws_the_same_picture(on_the_cpu, tmp_path):
    name, _, expected = on_the_cpu
    printed, picture = run_example(name, tmp_path / "gpu.png", hide_cupy=False)
    assert "Backend: CuPy" in printed
    assert "Found 24 " in printed
    assert np.abs(picture - expected).max() <= 1


def test_a_users_head_lands_in_the_original_images_pixels(tmp_path):
    # A 1280×720 frame is halved, and lies 140 px down the network's square.
    head = np.zeros((1, 84, 8400), np.float16)
    head[0, :4, 77], head[0, 4 + 5, 77] = (300, 340, 200, 100), 0.9
    np.save(tmp_path / "head.npy", head)
    Image.new("RGB", (1280, 720)).save(tmp_path / "frame.png")
    given = "--head", tmp_path / "head.npy", "--image", tmp_path / "frame.png"
    _, picture = run_example("yolo", tmp_path / "out.png", *given)
    is_drawn = picture.any(axis=2)
    assert np.flatnonzero(is_drawn[400]).tolist() == [400, 401, 799, 800]
    assert np.flatnonzero(is_drawn[:, 700]).tolist() == [300, 301, 499, 500]


def test_pycocotools_loads_the_masks_and_keypoints_of_segment(tmp_path):
    require("pycocotools")
    from pycocotools.coco import COCO

    _, picture = run_example("segment", tmp_path / "out.png")
    truth, (height, width, _) = COCO(), picture.shape
    truth.dataset = {"images": [{"id": 1, "height": height, "width": width}], "info": {}}
    truth.dataset["categories"] = [{"id": 0}, {"id": 1}]
    truth.createIndex()
    results = truth.loadRes(str(tmp_path / "out.json"))
    assert len(results.anns) == 24
    for record in results.anns.values():
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", DeprecationWarning)  # pycocotools' use of NumPy
            mask = results.annToMask(record)
        x, y, _ = np.reshape(record["keypoints"], (-1, 3)).astype(int).T
        assert 0.6 < mask.sum() / np.prod(record["bbox"][2:]) < 0.9  # a disc fills 0.79 of its box
        assert mask[y, x].all()
        assert (np.ptp(picture[mask > 0], axis=1) > 0).mean() > 0.9  # the grey coin is coloured


def test_registration_finds_the_true_disparity(backend, tmp_path):
    given = "--width", 80, "--steps", 25
    printed, picture = run_example(
        "register", tmp_path / "out.png", *given, hide_cupy=not backend.is_gpu
    )
    assert f"Backend: {'CuPy' if backend.is_gpu else 'NumPy'}" in printed
    assert "100%" in printed
    before, after = map(
        float, re.search(r"([\d.]+) px before, ([\d.]+) px after", printed).groups()
    )
    assert after < 0.5 < 3 < before
    fringes = [np.abs(half[..., 0] - half[..., 1]).mean() for half in np.hsplit(picture, 2)]
    assert fringes[1] < fringes[0] / 2


def test_training_fits_the_oriented_boxes(tmp_path):
    pytest.importorskip("jax", reason="JAX needs Python 3.11")
    printed, picture = run_example("train", tmp_path / "out.png", "--iou", 0.75, "--steps", 400)
    assert float(re.search(r"Mean IoU: ([\d.]+)", printed)[1]) >= 0.75
    assert 180 < int(re.search(r"(\d+) boxes for 192 unseen", printed)[1]) < 204
    assert (np.ptp(picture, axis=2) == 255).mean() > 0.01  # the outlines


@pytest.mark.slow
@pytest.mark.download
def test_detr_finds_the_cup_the_spoon_and_the_table(tmp_path):
    # A user's own photograph, large enough to be averaged before it is resized.
    Image.fromarray(data.coffee().repeat(3, 0).repeat(3, 1)).save(tmp_path / "large.png")
    for zoom, given in [(1, ()), (3, ("--image", tmp_path / "large.png", "--side", 480))]:
        printed, picture = run_example("detect", tmp_path / "out.png", *given)
        found = dict(re.findall(r"^(\w[\w ]*?) +[01]\.\d+  (\[.*\])$", printed, re.MULTILINE))
        assert set(found) == {"cup", "spoon", "dining table"}
        np.testing.assert_allclose(
            np.divide(json.loads(found["cup"]), zoom), [172, 18, 411, 287], atol=12
        )
        assert picture.shape == (400 * zoom, 600 * zoom, 3)


@pytest.mark.slow
@pytest.mark.download
@pytest.mark.usefixtures("cupy")
def test_detr_finds_the_same_on_a_gpu(tmp_path):
    given = tmp_path / "out.png", "--side", 96, "--threshold", 0.3
    on_cpu, on_gpu = (run_example("detect", *given, hide_cupy=hide)[0] for hide in (True, False))
    assert "Backend: CuPy" in on_gpu
    assert on_gpu.splitlines()[2:] == on_cpu.splitlines()[2:]
    assert "cup" in on_gpu
