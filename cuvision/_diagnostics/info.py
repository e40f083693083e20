"""What is installed, and what it can run on."""

import os
import sys
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from cuvision._core.loading import import_safely, load
from cuvision._cpu.threads import get_num_threads

_PACKAGES = (
    *("numpy", "numba", "llvmlite", "ml_dtypes", "jax"),
    *("cupy", "cupy-cuda12x", "cupy-cuda13x", "cupy-rocm-7-0"),
)


@dataclass(frozen=True, repr=False)
class Info:
    """The result of `info`. Backends are named "cpu" and "gpu".

    Attributes
    ----------
    versions : dict
        Of cuvision, Python, and each installed package that cuvision can use.
    backends : tuple of str
        The backends that can run.
    missing : dict
        For each backend that cannot run, the reason.
    devices : dict
        For each backend that can run, a tuple with the name of each device.
    threads : int or None
        The value of `get_num_threads`, or None if ``CUVISION_NUM_THREADS`` is invalid.
    cache : dict
        For each backend that can run, the folder that new kernels go to, or None.

    Examples
    --------
    >>> import cuvision
    >>> report = cuvision.info()
    >>> sorted([*report.backends, *report.missing])
    ['cpu', 'gpu']
    """

    versions: dict[str, str]
    backends: tuple[str, ...]
    missing: dict[str, str]
    devices: dict[str, tuple[str, ...]]
    threads: int | None
    cache: dict[str, Path | None]

    def __repr__(self) -> str:
        rows = [*self.versions.items(), ("threads", str(self.threads))]
        for backend in self.backends:
            rows += [(backend, device) for device in self.devices[backend]]
            rows.append((f"{backend} cache", str(self.cache[backend] or "none is writable")))
        rows += [(backend, f"missing: {reason}") for backend, reason in self.missing.items()]
        width = max(len(label) for label, _ in rows)
        return "\n".join(f"{label:<{width}}  {value}" for label, value in rows)


def info() -> Info:
    """The versions, backends, devices, threads and caches, and why a backend is missing.

    It loads numba and CuPy, and so starts the GPU's driver. `python -m cuvision info` prints it.

    Examples
    --------
    >>> import cuvision
    >>> "cpu" in cuvision.info().backends
    True
    """
    probes: dict[str, Callable[[], tuple[tuple[str, ...], Path | None]]]
    probes = {"cpu": _probe_cpu, "gpu": _probe_gpu}
    devices, cache, missing = {}, {}, {}
    for backend, probe in probes.items():
        try:
            devices[backend], cache[backend] = probe()
        except Exception as error:  # a broken install can raise anything; report it
            missing[backend] = " ".join(str(error).split()) or type(error).__name__
    try:
        threads = get_num_threads()
    except ValueError:
        threads = None
    return Info(_versions(), tuple(devices), missing, devices, threads, cache)


def _versions() -> dict[str, str]:
    versions = {"cuvision": load("cuvision").__version__, "python": sys.version.split()[0]}
    for name in _PACKAGES:
        for distribution in load("importlib.metadata").distributions(name=name):
            versions.setdefault(name, distribution.version)
    return versions


def _probe_cpu() -> tuple[tuple[str, ...], Path | None]:
    jit, cache = load("cuvision._cpu.jit"), load("cuvision._cpu.cache")
    get_num_threads()  # raises for a bad setting
    return (jit.target_name(),), next(filter(_is_writable, cache.cache_folders()), None)


def _probe_gpu() -> tuple[tuple[str, ...], Path | None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            cupy = import_safely("cupy")
    except ModuleNotFoundError as error:
        if error.name != "cupy":
            raise
        raise ImportError(
            "CuPy is not installed; install cuvision with its cuda12, cuda13 or rocm extra"
        ) from error
    if int(cupy.__version__.partition(".")[0]) < 14:
        raise ImportError(f"CuPy 14 or later is needed, got {cupy.__version__}")
    runtime = cupy.cuda.runtime
    try:
        count = runtime.getDeviceCount()
    except RuntimeError as error:
        raise RuntimeError(f"CuPy finds no GPU with a driver that it can use ({error})") from error
    if not count:
        raise RuntimeError("CuPy finds no GPU")
    names = []
    for device in map(runtime.getDeviceProperties, range(count)):
        kind = "ROCm" if runtime.is_hip else f"sm_{device['major']}{device['minor']}"
        names.append(f"{device['name'].decode()}, {kind}, {device['totalGlobalMem'] >> 20:,} MiB")
    folder = Path(os.environ.get("CUPY_CACHE_DIR", os.path.expanduser("~/.cupy/kernel_cache")))
    is_kept = os.environ.get("CUPY_CACHE_IN_MEMORY", "0") == "0" and _is_writable(folder)
    return tuple(names), folder if is_kept else None


def _is_writable(folder: Path) -> bool:
    """Whether `folder` is writable, or could be created."""
    nearest = next(each for each in (folder, *folder.absolute().parents) if os.path.exists(each))
    return nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)
