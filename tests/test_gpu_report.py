"""The report goes on past a step that fails, hangs or cannot start."""

import sys

import pytest

import cuvision
from benchmarks.gpu_report import Step, write_report


@pytest.mark.usefixtures("cupy")
def test_every_step_is_reported(tmp_path, monkeypatch):
    def python(title, code, seconds=60):
        return Step(title, [sys.executable, "-uc", code], seconds)

    monkeypatch.setattr("benchmarks.gpu_report._GRACE_SECONDS", 0.1)
    steps = [
        python("hangs", "import time; time.sleep(600)", 0.2),
        python("fails", "raise SystemExit('a reason')"),
        Step("absent", [str(tmp_path / "none")], 60),
        Step("barred", [], 60, "no tool"),
        python("passes", "print('a figure')"),
    ]
    info, path = cuvision.info(), tmp_path / "report.md"
    assert not write_report(steps, info, path)
    report = path.read_text()
    assert report.startswith(f"# cuvision on {info.devices['gpu'][0]}")
    rows = "hangs | INCOMPLETE", "fails | FAILED", "absent | FAILED", "barred | skipped: no tool"
    assert all(text in report for text in (*rows, "passes | passed", "a reason", "a figure"))
    assert write_report(steps[3:], info, path)
