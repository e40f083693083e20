"""Running a step of the GPU report: its commands, side by side, within a time limit."""

import contextlib
import os
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]
GRACE_SECONDS = 4  # in which a step that is stopped can print what it has


class Step(NamedTuple):
    title: str
    commands: list[list[str]]
    seconds: float  # and whatever the steps before it in its part left unused
    obstacle: str = ""  # why it cannot run here
    prints_markdown: bool = False


class Outcome(NamedTuple):
    verdict: str
    seconds: float
    output: str


def run_step(step: Step, seconds: float) -> Outcome:
    if step.obstacle:
        return Outcome(f"skipped: {step.obstacle}", 0, "")
    start, processes = time.monotonic(), []
    path = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), str(ROOT)]))
    environment = os.environ | {"CUVISION_REQUIRE_GPU": "1", "PYTHONPATH": path}
    environment["PYTHONUNBUFFERED"] = "1"
    with contextlib.ExitStack() as stack:
        logs = [
            stack.enter_context(tempfile.TemporaryFile("w+", errors="replace"))
            for _ in step.commands
        ]
        try:
            for command, log in zip(step.commands, logs, strict=True):
                options = {"stdout": log, "stderr": log, "cwd": ROOT, "env": environment}
                processes.append(subprocess.Popen(command, **options, start_new_session=True))
            statuses = [each.wait(start + seconds - time.monotonic()) for each in processes]
            verdict = "FAILED" if any(statuses) else "passed"
        except OSError as error:
            return Outcome("FAILED", 0, str(error))
        except subprocess.TimeoutExpired:
            verdict = "INCOMPLETE: stopped at its time limit"
        finally:
            _stop(processes)
        for log in logs:
            log.seek(0)
        return Outcome(verdict, time.monotonic() - start, "".join(log.read() for log in logs))


def _stop(processes: list[subprocess.Popen[bytes]]) -> None:
    """And all that they started, which would otherwise hold the GPU."""
    for request in (signal.SIGINT, signal.SIGKILL):
        deadline = time.monotonic() + GRACE_SECONDS
        for process in processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, request)
        for process in processes:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(deadline - time.monotonic(), 0))
