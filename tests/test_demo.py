"""The demo finds the photograph's 24 coins, and the same ones on both backends."""

import numpy as np
import pytest
from PIL import Image

from tests.support import run_python


def run_demo(output, hide_cupy):
    code = f"""
        import runpy, sys
        if {hide_cupy}:
            sys.modules["cupy"] = None
        sys.argv = ["coins.py", "--output", {str(output)!r}]
        runpy.run_path("examples/coins.py", run_name="__main__")
    """
    return run_python(code), np.asarray(Image.open(output)).astype(int)


@pytest.fixture(scope="module")
def on_the_cpu(tmp_path_factory):
    return run_demo(tmp_path_factory.mktemp("demo") / "cpu.png", hide_cupy=True)


def test_on_the_cpu(on_the_cpu):
    assert "Backend: NumPy" in on_the_cpu[0]
    assert "Found 24 coins" in on_the_cpu[0]


@pytest.mark.usefixtures("cupy")
def test_a_gpu_draws_the_same_picture(on_the_cpu, tmp_path):
    printed, picture = run_demo(tmp_path / "gpu.png", hide_cupy=False)
    assert "Backend: CuPy" in printed
    assert "Found 24 coins" in printed
    assert np.abs(picture - on_the_cpu[1]).max() <= 1
