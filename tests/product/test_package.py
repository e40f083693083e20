"""The package as a user meets it: its import, its wheel and its documentation."""

import doctest
import re
import zipfile

import pytest

import cuvision
from tests.support.helpers import ROOT, require, run_python


def test_import_loads_neither_backend_and_the_cpu_never_loads_cupy():
    code = """
        import sys, cuvision
        heavy = ["numba", "cupy", "ml_dtypes", "torch", "jax"]
        print([name for name in heavy if name in sys.modules])
        cuvision.nms([[0, 0, 1, 1]], [1.0], 0.5)
        print([name for name in heavy if name in sys.modules])
    """
    assert run_python(code).splitlines() == ["[]", "['numba']"]


@pytest.mark.usefixtures("cupy")
def test_a_wheel_outside_the_checkout_finds_its_kernels(tmp_path):
    require("hatchling")
    from hatchling.builders.wheel import WheelBuilder

    (wheel,) = WheelBuilder(str(ROOT)).build(directory=str(tmp_path), versions=["standard"])
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path)
        names = archive.namelist()
    assert {name.split("/")[0] for name in names} == {
        "cuvision",
        f"cuvision-{cuvision.__version__}.dist-info",
    }
    sources = {f"cuvision/{path.relative_to(ROOT)}" for path in ROOT.glob("raw_kernels/*/*")}
    assert set() < sources <= set(names)
    assert "cuvision/py.typed" in names
    code = """
        import sys, cupy, cuvision
        print(cuvision.nms(cupy.asarray([[0.0, 0, 2, 2], [0, 0, 2, 3]]), [1.0, 2.0], 0.5))
        print(cuvision._gpu.sources.FOLDER, "numba" in sys.modules)
    """
    folder = tmp_path / "cuvision" / "raw_kernels"
    assert run_python(code, cwd=tmp_path).splitlines() == ["[1]", f"{folder} False"]


@pytest.mark.parametrize(
    "public",
    [
        getattr(module, name)
        for module in (cuvision, cuvision.nn)
        for name in module.__all__
        if name not in ("get_num_threads", "nn")
    ],
)
def test_docstring_examples(public):
    (examples, *_) = doctest.DocTestFinder().find(public, globs={})
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert (failed, attempted > 0) == (0, True)


@pytest.mark.parametrize(
    "guide",
    [
        "index.md",
        "conventions.md",
        "convolutions.md",
        "coordinates.md",
        "porting.md",
        "regions.md",
        "training.md",
    ],
)
def test_the_guides_examples(guide):
    failed, attempted = doctest.testfile(str(ROOT / "docs" / guide), False, encoding="utf-8")
    assert (failed, attempted > 0) == (0, True)


def test_the_readmes_example(backend, capsys):
    (example,) = re.findall(
        r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.DOTALL
    )
    exec(example.replace("import numpy", "import cupy") if backend.is_gpu else example, {})
    assert example.endswith(f"  # {capsys.readouterr().out}")
