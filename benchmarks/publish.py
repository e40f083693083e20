"""Write the medians of whole runs of the benchmark into the README and the manual."""

import argparse
import json
import re
import statistics
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from benchmarks import cpu, limits, scaling
from benchmarks.families import all_rows
from benchmarks.selection import HEADLINE, TO_CHOOSE_BY
from benchmarks.timing import Figures, format_ratio, format_seconds

_ROOT = Path(__file__).parents[1]
_PAGES = "README.md", "docs/performance.md", "docs/figures.md"
_LEAST_RUNS = 3


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.publish", description=__doc__)
    parser.add_argument(
        "runs", nargs="+", type=Path, help="files from `python -m benchmarks --save`"
    )
    runs = [json.loads(path.read_text()) for path in parser.parse_args().runs]
    if len(runs) < _LEAST_RUNS or len({run["machine"] for run in runs}) > 1:
        parser.error(f"give at least {_LEAST_RUNS} runs, all from one machine")
    speeds, bounds, growth = (_medians(runs, part) for part in ("cpu", "limits", "growth"))
    blocks = {
        "machine": runs[0]["machine"] + ".",
        "headline": _brief_table(speeds, HEADLINE),
        "to choose by": _brief_table(speeds, TO_CHOOSE_BY),
        "speed": _table(cpu.COLUMNS, (cpu.cells(row, speeds[row.label]) for row in all_rows())),
        "limits": _table(limits.COLUMNS, _each(limits.cells, bounds)),
        "growth": _table(scaling.COLUMNS, _each(scaling.cells, growth)),
    }
    for page in map(_ROOT.joinpath, _PAGES):
        marked = r"(<!-- make figures: ([a-z ]+) -->\n\n).*?(?=\n\n|\n\Z)"
        text = page.read_text("utf-8")
        page.write_text(re.sub(marked, lambda at: at[1] + blocks[at[2]], text, flags=re.S), "utf-8")


def _medians(runs: list[dict[str, Any]], part: str) -> dict[str, Figures]:
    return {
        label: {name: statistics.median(run[part][label][name] for run in runs) for name in figures}
        for label, figures in runs[0][part].items()
    }


def _each(cells: Callable[[str, Figures], list[str]], rows: dict[str, Figures]) -> list[list[str]]:
    return [cells(label, figures) for label, figures in rows.items()]


def _brief_table(speeds: dict[str, Figures], labels: dict[str, str]) -> str:
    """`labels` maps what a reader is shown to the benchmark's own label."""

    def cells(shown: str, figures: Figures) -> list[str]:
        peers = {name: figures[name] for name in figures if name not in cpu.OWN_FIGURES}
        ratios = [format_ratio(figures[name], None) for name in cpu.RATIOS]
        return [shown, format_seconds(figures["cuvision"]), *ratios, min(peers, key=peers.get)]

    columns = "Work", "cuvision", *cpu.RATIOS, "Fastest peer"
    return _table(columns, (cells(shown, speeds[label]) for shown, label in labels.items()))


def _table(columns: tuple[str, ...], rows: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [columns, ["---"] * len(columns), *rows])


if __name__ == "__main__":
    main()
