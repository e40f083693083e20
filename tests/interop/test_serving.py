"""The recipes of docs/serving.md, around a network that only reshapes its input."""

import re
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from benchmarks.runtimes import one_node_model
from tests.support.helpers import ROOT

SHARED, ORT_CPU, ORT_CUDA, TENSORRT = re.findall(
    r"```python\n(.*?)```", (ROOT / "docs" / "serving.md").read_text("utf-8"), re.DOTALL
)
ON_A_GPU = {"onnxruntime": ORT_CUDA, "tensorrt": TENSORRT}


def load(recipe):
    names = {}
    exec(SHARED + recipe, names)
    return names


def frames_with_blue(level):
    """Each row of the head is 640 × 160 pixels, and this patch is one pixel of its class 6."""
    frames = np.zeros((1, 640, 640, 3), np.uint8)
    frames[0, 460, 4, 0] = level
    return frames


def assert_found(found, level):
    _, scores, labels = found
    assert (labels, scores) == ([6], [pytest.approx(level / 255)])


@pytest.mark.filterwarnings("ignore")  # ONNX Runtime's own, on import
def test_onnx_runtime_on_the_cpu(tmp_path, monkeypatch):
    pytest.importorskip("onnxruntime", "1.26")
    batch, shape = np.empty((1, 3, 640, 640), np.float32), np.int64([1, 12, 640 * 160])
    (tmp_path / "detector.onnx").write_bytes(one_node_model("Reshape", [batch], [shape], "f4"))
    monkeypatch.chdir(tmp_path)
    frames = np.full((1, 720, 1280, 3), 10, np.uint8)
    frames[0, 640:642, 8:10, 0] = 204  # at (460, 4) of the square, once halved and moved down
    _, scores, labels = load(ORT_CPU)["detect"](frames)
    assert (labels[0], scores[0]) == (6, pytest.approx(0.8))


@pytest.fixture(params=ON_A_GPU)
def recipe(request, cupy, races, tmp_path, monkeypatch):
    from tests.interop.stand_ins import runtimes

    monkeypatch.setitem(sys.modules, request.param, getattr(runtimes, f"{request.param}_module")())
    monkeypatch.chdir(tmp_path)
    (tmp_path / "detector.engine").touch()
    yield ON_A_GPU[request.param]
    cupy.cuda.Stream.null.use()


def in_a_request_thread(cupy, detect):
    with ThreadPoolExecutor(1) as pool:
        found = pool.submit(lambda: detect(cupy.asarray(frames_with_blue(204)))).result()
    assert_found(found, 204)


def after_another_streams_block(cupy, detect):
    with cupy.cuda.Stream():
        pass
    assert_found(detect(cupy.asarray(frames_with_blue(153))), 153)


each_scene = pytest.mark.parametrize("scene", [in_a_request_thread, after_another_streams_block])


@each_scene
def test_a_recipe_keeps_its_stream(cupy, recipe, scene):
    scene(cupy, load(recipe)["detect"])


@pytest.mark.emulator
@each_scene
def test_a_stream_that_is_only_used_would_be_noticed(cupy, recipe, scene):
    assert "with lock, stream:" in recipe
    names = load(recipe.replace("with lock, stream:", "with lock:"))
    names["stream"].use()
    with pytest.raises(AssertionError):
        scene(cupy, names["detect"])
