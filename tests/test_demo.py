"""The examples find what they look for, and the same on both backends."""

import re

import numpy as np
import pytest
from PIL import Image

from tests.support import run_python


def run_example(name, output, *arguments, hide_cupy=True):
    code = f"""
        import runpy, sys
        if {hide_cupy}:
            sys.modules["cupy"] = None
        sys.path.insert(0, "examples")
        sys.argv = {[name, "--output", *map(str, (output, *arguments))]!r}
        runpy.run_path("examples/{name}.py", run_name="__main__")
    """
    as_shipped = {"NUMBA_BOUNDSCHECK": "0", "NUMBA_OPT": "3"}
    return run_python(code, **as_shipped), np.asarray(Image.open(output)).astype(int)


@pytest.fixture(scope="module", params=["coins", "yolo", "two_stage"])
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
