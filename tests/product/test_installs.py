"""Each way to install, into an empty environment. These fetch packages, so they need --download."""

import re
import subprocess
import sys
import venv

import pytest

from tests.support.helpers import ROOT

pytestmark = pytest.mark.download

(EXAMPLE,) = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL)
PRINTED = EXAMPLE.rpartition("  # ")[2]  # the comment on its last line


def run(*command, cwd=None):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr
    return done


@pytest.fixture(autouse=True)
def without_the_checkout(monkeypatch):
    for name in ("PYTHONPATH", "LD_LIBRARY_PATH", "NUMBA_BOUNDSCHECK", "NUMBA_OPT"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def sources(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--outdir", folder, ROOT)
    (wheel,), (sdist,) = folder.glob("*.whl"), folder.glob("*.tar.gz")
    return {"wheel": wheel, "sdist": sdist, "git": f"git+{ROOT.as_uri()}"}


def install(folder, requirement):
    """A function that runs the new environment's Python, outside the checkout."""
    venv.create(folder, with_pip=True)
    python = folder / ("Scripts" if sys.platform == "win32" else "bin") / "python"
    run(python, "-m", "pip", "install", "--no-compile", requirement)
    return lambda *arguments: run(python, *arguments, cwd=folder)


@pytest.mark.parametrize("source", ["wheel", "sdist", "git"])
def test_the_readmes_example_runs_with_only_numpy_and_numba(sources, tmp_path, source):
    python = install(tmp_path, sources[source])
    installed = set(re.findall(r"^[\w-]+", python("-m", "pip", "freeze").stdout, re.MULTILINE))
    assert installed == {"cuvision", "numpy", "numba", "llvmlite"}
    done = python("-W", "error", "-c", EXAMPLE)
    assert (done.stdout, done.stderr) == (PRINTED, "")
    assert "1 of 1 passed" in python("-m", "cuvision", "check", "box_area").stdout
    (package,) = tmp_path.glob("**/site-packages/cuvision")
    assert (package / "py.typed").exists()
    assert (package / "raw_kernels" / "suppression" / "nms.cu").exists()


def test_with_cupy_and_no_driver_the_cpu_works_in_silence(sources, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")  # the nearest thing, where there is a driver
    python = install(tmp_path, f"{sources['wheel']}[cuda13]")
    done = python("-W", "error", "-c", EXAMPLE)
    assert (done.stdout, done.stderr) == (PRINTED, "")
    done = python("-m", "cuvision", "info")
    assert re.search(r"^gpu +missing: CuPy finds no GPU", done.stdout, re.MULTILINE)
    assert not done.stderr
