"""Check and time a real GPU, and write a Markdown report. It installs nothing and needs no network.

Each part ends within nine minutes, and the first within three.
"""

import argparse
import datetime
import importlib.util
import os
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cuvision
from benchmarks.families import FAMILIES
from benchmarks.report_steps import Outcome, Step, run_step
from cuvision._core.dtypes import FLOAT32
from cuvision._diagnostics.samples import samples

_TAIL_LINES = 150
_WHOLE_PART = 520  # seconds, which leaves time to start and to stop
_WORKERS = min(cuvision.get_num_threads(), 16)
_PYTHON = [sys.executable, "-m"]
_EVERY_KERNEL = [*_PYTHON, "tests.kernels.every_kernel"]
_STREAM_TESTS = ["tests/contracts/test_streams.py"]
_STREAM_TESTS += ["tests/interop/test_foreign_streams.py", "tests/interop/test_serving.py"]
_TORCH_TESTS = ["tests/interop/test_torch_streams.py", "tests/interop/test_torch_ops.py"]
_IS_REHEARSAL = "CUVISION_EMULATOR" in os.environ


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_report", description=__doc__)
    parser.add_argument(
        "--step", choices=PARTS, help="run this part alone (default: all, in order)"
    )
    parser.add_argument("--output", type=Path, default=Path("gpu-report.md"))
    options = parser.parse_args()
    info = cuvision.info()
    if "gpu" in info.missing:
        parser.exit(1, f"There is no GPU to report on: {info.missing['gpu']}\n")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    parts = [PARTS[name]() for name in ([options.step] if options.step else PARTS)]
    is_right = write_report(parts, info, options.output)
    print(f"Wrote {options.output}")
    return 0 if is_right else 1


def _first() -> list[Step]:
    # Most of the check's time is the CPU compiling its references, so each core takes some ops.
    ops, check = list(samples(FLOAT32, "NCHW")), [*_PYTHON, "cuvision", "check"]
    shards = [[*check, *ops[first::_WORKERS], "--backend", "gpu"] for first in range(_WORKERS)]
    seconds = 400 if _IS_REHEARSAL else 70
    return [
        Step("Every op against the CPU", shards, seconds),
        _benchmark("headline rows", 95, "--headline"),
    ]


def _streams() -> list[Step]:
    # In one process: beside others, a stream that should be busy might have time to drain.
    return [
        _pytest("Streams, graphs and other libraries' arrays", 260, "-m", "gpu", *_STREAM_TESTS),
        _pytest(
            "torch's tensors on side streams and in graphs, and cuvision.torch",
            260,
            "-m",
            "gpu",
            *_TORCH_TESTS,
            needs="torch",
        ),
    ]


def _jax() -> list[Step]:
    chosen = "tests/interop/test_jax.py", "-m", "gpu"
    return [_pytest("cuvision.jax on XLA's GPU runtime", _WHOLE_PART, *chosen, needs="jax")]


def _tests() -> list[Step]:
    elsewhere = [
        f"--ignore={path}" for path in (*_STREAM_TESTS, *_TORCH_TESTS, "tests/interop/test_jax.py")
    ]
    chosen = "-m", "gpu and not slow and not emulator", *elsewhere
    return [_pytest("The GPU tests", _WHOLE_PART, f"-n{_WORKERS}", "--dist=worksteal", *chosen)]


def _large() -> list[Step]:
    chosen = "-m", "gpu and slow and not emulator"
    return [_pytest("Arrays of over 2³¹ elements", _WHOLE_PART, *chosen)]


def _sanitizers() -> list[Step]:
    # The first step fills CuPy's cache, which a sanitizer would do far more slowly.
    program, obstacle = _find_sanitizer()
    options = "--error-exitcode=1", "--print-limit=10", "--report-api-errors=no"
    return [Step("Every kernel", [_EVERY_KERNEL], 130)] + [
        Step(
            f"compute-sanitizer's {tool}",
            [[program, f"--tool={tool}", *options, *_EVERY_KERNEL]],
            seconds,
            obstacle,
        )
        for tool, seconds in (("memcheck", 150), ("racecheck", 220))
    ]


def _family(name: str) -> list[Step]:
    return [_benchmark(name, _WHOLE_PART, f"--family={name}")]


# In the order of what they tell for their time.
PARTS: dict[str, Callable[[], list[Step]]] = {
    "first": _first,
    "streams": _streams,
    "tests": _tests,
    "jax": _jax,
    "sanitizers": _sanitizers,
    **{f"bench-{name}": partial(_family, name) for name in FAMILIES},
    "large": _large,
}


def _pytest(title: str, seconds: float, *arguments: str, needs: str = "pytest") -> Step:
    command = [*_PYTHON, "pytest", "--quiet", "--tb=short", "-rfEs", "-p", "no:cacheprovider"]
    return Step(title, [[*command, *arguments]], seconds, _missing("pytest", "xdist", needs))


def _benchmark(title: str, seconds: float, choice: str) -> Step:
    command = [*_PYTHON, "benchmarks", "--only=gpu", choice]
    command += ["--small", "--rounds=1"] if _IS_REHEARSAL else ["--rounds=3"]
    obstacle = _missing("torch", "torchvision", "cv2", "onnx", "scipy")
    return Step(f"Benchmark: {title}", [command], seconds, obstacle, prints_markdown=True)


def _missing(*modules: str) -> str:
    absent = [name for name in modules if importlib.util.find_spec(name) is None]
    return f"not installed: {', '.join(absent)}" if absent else ""


def _find_sanitizer() -> tuple[str, str]:
    """The program, and why there is none."""
    if sys.modules["cupy"].cuda.runtime.is_hip:
        return "", "it is for CUDA alone"
    installed = Path(sys.prefix).glob("lib/*/site-packages/nvidia/*/*/compute-sanitizer")
    places = ["compute-sanitizer", "/usr/local/cuda/bin/compute-sanitizer", *map(str, installed)]
    program = next(filter(can_sanitize, places), "")
    return program, "" if program else "none is installed that can start a program"


def can_sanitize(program: str) -> bool:
    probe = [program, "--require-cuda-init=no", sys.executable, "-c", "print('started')"]
    try:
        return b"started" in subprocess.run(probe, capture_output=True, timeout=15).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False


def write_report(parts: list[list[Step]], info: cuvision.Info, path: Path) -> bool:
    """Rewrite it after each step, and return whether none failed or was cut short."""
    results: list[tuple[Step, Outcome]] = []
    for steps in parts:
        deadline = time.monotonic()
        for step in steps:
            print(f"{step.title}... ", end="", flush=True)
            deadline += step.seconds
            outcome = run_step(step, deadline - time.monotonic())
            print(f"{outcome.verdict} ({outcome.seconds:.0f} s)")
            results.append((step, outcome))
            path.write_text(_markdown(info, results), "utf-8")
    return all(outcome.verdict.startswith(("passed", "skipped")) for _, outcome in results)


def _markdown(info: cuvision.Info, results: list[tuple[Step, Outcome]]) -> str:
    lines = [f"# cuvision on {info.devices['gpu'][0]}", ""]
    if _IS_REHEARSAL:
        lines += ["**A rehearsal under the emulator. Every timing here is meaningless.**", ""]
    lines += ["```text", f"{datetime.date.today()}", str(info), "```", ""]
    lines += ["| Step | Outcome | Seconds |", "| --- | --- | --- |"]
    lines += [f"| {step.title} | {done.verdict} | {done.seconds:.0f} |" for step, done in results]
    for step, done in results:
        if step.prints_markdown and "Traceback" not in done.output:
            lines += ["", f"## {step.title}", done.output.rstrip()]
        elif done.output:
            tail = done.output.splitlines()[0 if step.prints_markdown else -_TAIL_LINES :]
            lines += ["", f"## {step.title}", "", "```text", *tail, "```"]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    sys.exit(main())
