"""`python -m cuvision`, and `info`."""

import importlib
import os
import re
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import cuvision
from cuvision.__main__ import main
from cuvision._core.dispatch.placeholders import array_code
from tests.support.helpers import run_python


def test_info_names_versions_devices_threads_and_the_cache(cupy, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("CUVISION_CACHE_DIR", str(tmp_path / "new"))
    report = cuvision.info()
    assert (report.backends, report.missing) == (("cpu", "gpu"), {})
    assert (report.versions["numpy"], report.threads) == (
        np.__version__,
        cuvision.get_num_threads(),
    )
    assert len(report.devices["gpu"]) == cupy.cuda.runtime.getDeviceCount()
    assert report.cache["cpu"] == tmp_path / "new"
    assert main(["info"]) == 0
    assert re.search(rf"^cpu cache +{re.escape(str(tmp_path))}", capsys.readouterr().out, re.M)
    assert not list(tmp_path.iterdir())


def no_driver():
    raise RuntimeError("cudaErrorInsufficientDriver")


@pytest.mark.parametrize(
    ("version", "count_devices", "reason"),
    [
        (None, None, "CuPy is not installed; .* cuda12, cuda13 or rocm"),
        ("13.6.0", None, "CuPy 14 or later is needed, got 13.6.0"),
        ("14.0.0", no_driver, "no GPU with a driver .*cudaErrorInsufficientDriver"),
        ("14.0.0", lambda: 0, "finds no GPU$"),
    ],
)
def test_why_the_gpu_is_missing(monkeypatch, capsys, version, count_devices, reason):
    cuda = SimpleNamespace(runtime=SimpleNamespace(getDeviceCount=count_devices))
    monkeypatch.setitem(
        sys.modules, "cupy", version and SimpleNamespace(__version__=version, cuda=cuda)
    )
    assert cuvision.info().backends == ("cpu",)
    assert re.search(reason, str(cuvision.info()))
    assert [main(["check", "box_area"]), main(["check", "box_area", "--backend", "gpu"])] == [0, 1]
    assert all(re.search(reason, text, re.M) for text in capsys.readouterr())


def test_why_the_cpu_is_missing():
    code = "import sys, cuvision; sys.modules['cupy'] = None; print(cuvision.info())"
    assert "missing: cuvision's CPU kernels cannot" in run_python(code, NUMBA_DISABLE_JIT="1")


def test_check_passes_on_both_backends(cupy, capsys):
    ops = ["soft_nms", "clip_boxes_to_image", "affine_grid_backward", "box_area"]
    assert main(["check", *ops]) == 0
    printed = capsys.readouterr().out
    assert sorted(re.findall(r"^(\w+) +ok +\S+ +ok +\S+$", printed, re.M)) == sorted(ops)
    assert printed.endswith("8 of 8 passed\n")


def raise_error(result):
    raise OSError("no compiler")


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda result: result * 1.001, "off by 0.001"),
        (lambda result: result * np.nan, "off by inf"),
        (lambda result: result[1:], "off by inf"),
        (raise_error, "OSError: no compiler"),
    ],
)
def test_check_reports_a_wrong_backend_and_goes_on(cupy, monkeypatch, capsys, spoil, message):
    module = importlib.import_module("cuvision._ops.boxes.gpu.per_box")
    run = module.box_area
    monkeypatch.setattr(module, "box_area", lambda *given: array_code(spoil)(run(*given)))
    assert main(["check", "box_area", "masks_to_boxes"]) == 1
    printed = capsys.readouterr().out
    assert re.search(r"^box_area +ok +\S+ +FAILED", printed, re.M)
    assert f"box_area on the gpu: {message}" in printed
    assert printed.endswith("3 of 4 passed\n")


def test_after_warmup_a_new_process_compiles_nothing(tmp_path):
    code = """
        import runpy, sys
        sys.argv[1:] = "warmup box_area --dtype float16 float32 --backend cpu".split()
        sys.modules["cupy"] = None
        runpy.run_module("cuvision", run_name="__main__")
    """
    printed = run_python(code, CUVISION_CACHE_DIR=str(tmp_path), CUVISION_NUM_THREADS="2")
    *steps, _, last = printed.splitlines()
    assert [step[:5] for step in steps] == ["[1/2]", "[2/2]"]
    assert {step[6:] for step in steps} == {f"box_area, float{bits} NCHW, cpu" for bits in (16, 32)}
    assert last == f"The cpu's kernels are in {tmp_path}"
    code = """
        import numpy as np, cuvision, cuvision._cpu.cache
        cuvision._cpu.cache.KernelCache.save_overload = None
        print(*(cuvision.box_area(np.array([[0, 0, 2, 3]], kind)) for kind in ("f2", "f4")))
    """
    assert run_python(code, CUVISION_CACHE_DIR=str(tmp_path)) == "[6.] [6.]"


def test_warmups_defaults_cover_the_pipelines_of_the_guides():
    code = """
        import sys, pytest
        from cuvision.__main__ import main
        from cuvision._cpu.cache import KernelCache
        assert main(["warmup", "--backend", "cpu"]) == 0
        KernelCache.load_overload = None  # so a variant that is not loaded by now fails
        files = "product/test_preprocessing", "product/test_postprocessing", "interop/test_serving"
        tests = [f"tests/{file}.py" for file in files]
        tests.append("tests/product/test_package.py::test_the_guides_examples[training.md]")
        tests.append("tests/product/test_package.py::test_the_readmes_example")
        sys.exit(pytest.main(["-q", "-m", "not gpu", "-p", "no:cacheprovider", *tests]))
    """
    assert " passed" in run_python(code, CUVISION_NUM_THREADS="1").splitlines()[-1]


def test_warmup_covers_layers_of_any_multiple_of_32_channels():
    code = """
        import numpy as np, cuvision
        from cuvision import nn
        from cuvision.__main__ import main
        from cuvision._cpu.cache import KernelCache
        ops = "conv2d", "conv2d_backward", "batch_norm", "batch_norm_backward", "deform_conv2d"
        assert main(["warmup", *ops, "--backend", "cpu"]) == 0
        KernelCache.load_overload = None
        for channels, side in (32, 370), (64, 40), (96, 40), (160, 12), (256, 12):
            images = np.ones((1, channels, side, side), "f4")
            weight = np.ones((channels, channels, 3, 3), "f4")
            nn.conv2d_backward(nn.conv2d(images, weight), images, weight)
            result = nn.batch_norm(images, None, None, training=True)
            nn.batch_norm_backward(result, images, None, None, training=True)
            cuvision.deform_conv2d(images, images[:, :18], weight, padding=1)
        print("covered")
    """
    assert run_python(code, CUVISION_NUM_THREADS="1").endswith("covered")


def test_no_worker_outlives_a_warmup_that_is_killed(tmp_path):
    command = [sys.executable, "-m", "cuvision", "warmup", "--backend", "cpu"]
    settings = {"CUVISION_CACHE_DIR": str(tmp_path), "CUVISION_NUM_THREADS": "2"}
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen(command, env=os.environ | settings, **pipes) as process:
        assert process.stdout.readline().startswith(b"[1/")
        process.kill()
        # The workers share the pipe, so it ends only when the last of them has gone.
        assert b"Done" not in process.communicate(timeout=120)[0]


def test_warmup_fails_where_nothing_can_be_kept(tmp_path, monkeypatch, capsys):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CUVISION_CACHE_DIR", str(tmp_path / "file" / "cache"))
    assert main(["warmup"]) == 1
    assert "set CUVISION_CACHE_DIR" in capsys.readouterr().err


@pytest.mark.skipif(os.name != "posix", reason="needs rlimits")
def test_warmup_fails_on_a_full_disk(tmp_path):
    code = """
        import resource, sys
        from cuvision.__main__ import main
        sys.modules["cupy"], sys.stderr, sys.dont_write_bytecode = None, sys.stdout, True
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        print(main(["warmup", "box_area"]))
    """
    printed = run_python(code, CUVISION_CACHE_DIR=str(tmp_path))
    assert printed.endswith(f"1 kernels could not be written to {tmp_path}\n1")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("arguments", [[], ["check", "nsm"], ["warmup", "--dtype", "int8"]])
def test_bad_arguments(capsys, arguments):
    with pytest.raises(SystemExit, match="2"):
        main(arguments)
    assert "usage: python -m cuvision" in capsys.readouterr().err
