"""The report goes on past a step that fails, hangs or cannot start, and keeps to its limits."""

import re
import sys

import pytest

import cuvision
from benchmarks import gpu_report
from benchmarks.report_steps import GRACE_SECONDS, Step
from cuvision._core.dtypes import FLOAT32
from cuvision._diagnostics.samples import samples
from tests.support.helpers import ROOT

pytestmark = pytest.mark.usefixtures("cupy")


def test_every_step_is_reported(tmp_path, monkeypatch):
    def python(title, *codes, seconds=60):
        return Step(title, [[sys.executable, "-c", code] for code in codes], seconds)

    monkeypatch.setattr("benchmarks.report_steps.GRACE_SECONDS", 0.1)
    steps = [
        python("hangs", "import time; time.sleep(600)", seconds=0.2),
        python("fails", "print('a share')", "raise SystemExit('a reason')"),
        Step("absent", [[str(tmp_path / "none")]], 60),
        Step("barred", [], 60, "no tool"),
        python("passes", "print('a figure')"),
    ]
    info, path = cuvision.info(), tmp_path / "report.md"
    assert not gpu_report.write_report([steps[:2], steps[2:]], info, path)
    report = path.read_text()
    assert report.startswith(f"# cuvision on {info.devices['gpu'][0]}")
    rows = "hangs | INCOMPLETE", "fails | FAILED", "absent | FAILED", "barred | skipped: no tool"
    texts = "passes | passed", "a share", "a reason", "a figure"
    assert all(text in report for text in (*rows, *texts))
    assert gpu_report.write_report([steps[3:]], info, path)


def test_each_part_has_its_limit_and_names_files_that_exist(monkeypatch):
    monkeypatch.setattr(gpu_report, "_IS_REHEARSAL", False)
    for name, part in gpu_report.PARTS.items():
        steps = part()
        assert sum(step.seconds for step in steps) + 2 * GRACE_SECONDS < (
            180 if name == "first" else 540
        )
        words = " ".join(word for step in steps for command in step.commands for word in command)
        assert all((ROOT / path).exists() for path in re.findall(r"tests/\w+\.py", words))


def test_the_first_part_checks_every_op_once():
    shards = gpu_report.PARTS["first"]()[0].commands
    checked = [word for command in shards for word in command[4:-2]]
    assert sorted(checked) == sorted(samples(FLOAT32, "NCHW"))


def test_a_missing_package_skips_its_step_with_the_reason(monkeypatch):
    monkeypatch.setitem(sys.modules, "torchvision", None)
    (step,) = gpu_report.PARTS["bench-boxes"]()
    assert re.fullmatch("not installed: .*torchvision.*", step.obstacle)
