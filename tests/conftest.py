import contextlib
import gc
import os
import sys

import hypothesis
import numpy as np
import pytest

# Set before numba loads: kernels then check each access, so an overrun fails whatever it reads.
os.environ.setdefault("NUMBA_BOUNDSCHECK", "1")
# Compiling is most of the tests' time, and this takes a quarter off it.
os.environ.setdefault("NUMBA_OPT", "1")
# JAX stays on the CPU unless a test says otherwise, and leaves a GPU's memory to the other workers.
os.environ.setdefault("JAX_DEFAULT_DEVICE", "cpu")
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
pytest.register_assert_rewrite("tests.support", "tests.ops")

from tests.emulator import control  # noqa: E402
from tests.support import cache  # noqa: E402
from tests.support.helpers import Backend, skip_unless_ci  # noqa: E402

os.environ.setdefault("CUVISION_CACHE_DIR", str(cache.FOLDER / "cpu"))

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=int(os.environ.get("CUVISION_EXAMPLES", 100)),
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--all-variants", action="store_true", help="compile every kernel variant")
    parser.addoption("--seeds", type=int, default=0, help="of each property test, on every dtype")
    parser.addoption("--download", action="store_true", help="run the tests that use the network")


@pytest.hookimpl(tryfirst=True)  # ahead of -m
def pytest_collection_modifyitems(config, items):
    if not config.getoption("all_variants"):
        items[:] = [item for item in items if not item.get_closest_marker("every_variant")]
    for item in items:
        parameters = item.callspec.params if hasattr(item, "callspec") else {}
        if "cupy" in item.fixturenames or parameters.get("backend") == "gpu":
            item.add_marker("gpu")


def pytest_runtest_setup(item):
    if item.get_closest_marker("download") and not item.config.getoption("download"):
        pytest.skip("fetches a model or packages: pass --download")
    # Beside a real GPU, `make test` runs these in a pass of their own.
    if item.get_closest_marker("emulator") and not control.IS_ACTIVE:
        skip = pytest.skip if os.environ.get("CUVISION_REQUIRE_GPU") else skip_unless_ci
        skip("needs the emulator: run under tests/emulator/run")


@pytest.fixture(autouse=True, scope="module")
def freeze_old_objects():
    """Hundreds of tests call `gc.collect`. Spare it what pytest, numba and JAX hold for good."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True)
def forget_plans(request):
    """A test that patches a limit must neither find plans made without it, nor leave its own."""
    calls = sys.modules.get("cuvision._gpu.calls")
    if calls and "monkeypatch" in request.fixturenames:
        calls.plans.clear()
    yield
    if "monkeypatch" in request.fixturenames and "cuvision._gpu.calls" in sys.modules:
        sys.modules["cuvision._gpu.calls"].plans.clear()


@pytest.fixture(scope="session")
def cupy():
    try:
        import cupy

        cupy.cuda.runtime.getDeviceCount()
    except (ImportError, RuntimeError) as error:
        skip = pytest.fail if os.environ.get("CUVISION_REQUIRE_GPU") else skip_unless_ci
        skip(f"no GPU ({type(error).__name__}): use one, or run under tests/emulator/run")
    return cupy


@pytest.fixture
def races(cupy):
    """On the emulator, streams are deferred, and this is CuPy's pool."""
    with control.deferred_streams() if control.IS_ACTIVE else contextlib.nullcontext() as pool:
        yield pool


@pytest.fixture(scope="session")
def gpu(cupy):
    return Backend(cupy)


@pytest.fixture(scope="session", params=["cpu", "gpu"])
def backend(request):
    return Backend(np) if request.param == "cpu" else request.getfixturevalue("gpu")
