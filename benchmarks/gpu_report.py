"""Run all that takes a real GPU, within eight minutes, and write one Markdown report."""

import argparse
import contextlib
import datetime
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import cuvision

_ROOT = Path(__file__).parents[1]
_GRACE_SECONDS = 5  # in which a step that is stopped can print what it has
_TAIL_LINES = 60
_EVERY_KERNEL = [sys.executable, "-m", "tests.every_kernel"]
_IS_REHEARSAL = "CUVISION_EMULATOR" in os.environ


class Step(NamedTuple):
    title: str
    command: list[str]
    seconds: float  # and whatever the steps before it left unused
    obstacle: str = ""  # why it cannot run here
    prints_markdown: bool = False


class Outcome(NamedTuple):
    verdict: str
    seconds: float
    output: str


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_report", description=__doc__)
    parser.add_argument("--bench-python", default=sys.executable, help="one that has torchvision")
    parser.add_argument("--output", type=Path, default=Path("gpu-report.md"))
    options = parser.parse_args()
    info = cuvision.info()
    if "gpu" in info.missing:
        parser.exit(1, f"There is no GPU to report on: {info.missing['gpu']}\n")
    is_right = write_report(plan(options.bench_python), info, options.output)
    print(f"Wrote {options.output}")
    return 0 if is_right else 1


def plan(bench_python: str) -> list[Step]:
    pytest = [sys.executable, "-m", "pytest", "--quiet", "--tb=short", "-rfE"]
    pytest += ["--numprocesses=auto", "--maxprocesses=12", "--dist=worksteal"]
    tests = ["tests/test_gpu_calls.py", "tests/test_roi_align.py"] if _IS_REHEARSAL else ["tests"]
    chosen = ["-m", "gpu and not slow and not emulator", "--ignore=tests/test_streams.py"]
    small = ["--small"] if _IS_REHEARSAL else []
    benchmark = [bench_python, "-m", "benchmarks", "--only=gpu", "--targets", "--rounds=1", *small]
    # The first also fills CuPy's cache, which the sanitizer would do far more slowly.
    return [
        Step("Every kernel", _EVERY_KERNEL, 70),
        Step("Streams and graphs", [*pytest, "tests/test_streams.py"], 30),
        _sanitizer_step("memcheck", 30),
        _sanitizer_step("racecheck", 30),
        Step("Benchmark", benchmark, 120, prints_markdown=True),
        Step("Tests", [*pytest, *chosen, *tests], 160),
    ]


def _sanitizer_step(tool: str, seconds: float) -> Step:
    title = f"compute-sanitizer's {tool}"
    if sys.modules["cupy"].cuda.runtime.is_hip:
        return Step(title, [], seconds, "it is for CUDA alone")
    installed = Path(sys.prefix).glob("lib/*/site-packages/nvidia/*/*/compute-sanitizer")
    program = next(filter(can_sanitize, ["compute-sanitizer", *map(str, installed)]), None)
    if program is None:
        return Step(title, [], seconds, "none is installed that can start a program")
    options = f"--tool={tool}", "--error-exitcode=1", "--print-limit=10", "--report-api-errors=no"
    return Step(title, [program, *options, *_EVERY_KERNEL], seconds)


def can_sanitize(program: str) -> bool:
    probe = [program, "--require-cuda-init=no", sys.executable, "-c", "print('started')"]
    try:
        return b"started" in subprocess.run(probe, capture_output=True, timeout=15).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False


def write_report(steps: list[Step], info: cuvision.Info, path: Path) -> bool:
    """Rewrite it after each step, and return whether none failed or was cut short."""
    outcomes, deadline = [], time.monotonic()
    for step in steps:
        print(f"{step.title}... ", end="", flush=True)
        deadline += step.seconds
        outcomes.append(_run(step, deadline - time.monotonic()))
        print(outcomes[-1].verdict)
        path.write_text(_markdown(info, list(zip(steps, outcomes, strict=False))), "utf-8")
    return all(outcome.verdict.startswith(("passed", "skipped")) for outcome in outcomes)


def _run(step: Step, seconds: float) -> Outcome:
    if step.obstacle:
        return Outcome(f"skipped: {step.obstacle}", 0, "")
    start, environment = time.monotonic(), os.environ | {"CUVISION_REQUIRE_GPU": "1"}
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        try:
            process = subprocess.Popen(
                step.command, stdout=log, stderr=log, cwd=_ROOT, env=environment,
                start_new_session=True,
            )  # fmt: skip
        except OSError as error:
            return Outcome("FAILED", 0, str(error))
        try:
            verdict = "FAILED" if process.wait(seconds) else "passed"
        except subprocess.TimeoutExpired:
            verdict = "INCOMPLETE: stopped at its time limit"
        finally:
            _stop(process)
        log.seek(0)
        return Outcome(verdict, time.monotonic() - start, log.read())


def _stop(process: subprocess.Popen[bytes]) -> None:
    """And all that it started, which would otherwise hold the GPU."""
    for request in (signal.SIGINT, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, subprocess.TimeoutExpired):
            os.killpg(process.pid, request)
            process.wait(_GRACE_SECONDS)


def _markdown(info: cuvision.Info, results: list[tuple[Step, Outcome]]) -> str:
    lines = [f"# cuvision on {info.devices['gpu'][0]}", ""]
    if _IS_REHEARSAL:
        lines += ["**A rehearsal under the emulator. Every timing here is meaningless.**", ""]
    lines += ["```text", f"{datetime.date.today()}", str(info), "```", ""]
    lines += ["| Step | Outcome | Seconds |", "| --- | --- | --- |"]
    lines += [f"| {step.title} | {done.verdict} | {done.seconds:.0f} |" for step, done in results]
    for step, done in results:
        if step.prints_markdown and done.verdict != "FAILED":
            lines += ["", f"## {step.title}", done.output.rstrip()]
        elif done.output:
            tail = done.output.splitlines()[0 if step.prints_markdown else -_TAIL_LINES :]
            lines += ["", f"## {step.title}", "", "```text", *tail, "```"]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    sys.exit(main())
