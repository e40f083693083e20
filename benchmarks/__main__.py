"""Print the benchmark's tables as Markdown."""

import argparse
import json
import re
from pathlib import Path
from typing import Any

from benchmarks import cpu, gpu, limits, scaling
from benchmarks.families import FAMILIES, all_rows

PARTS = ("cpu", "limits", "growth", "gpu")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=PARTS, help="run one part alone")
    parser.add_argument("--family", choices=FAMILIES, help="run only the rows of these ops")
    parser.add_argument("--match", default="", help="run only rows whose label has this pattern")
    parser.add_argument("--rounds", type=int, default=5, help="rounds of timing (default: 5)")
    parser.add_argument("--headline", action="store_true", help="run the main rows, in one form")
    parser.add_argument("--small", action="store_true", help="run a few tiny rows, to rehearse")
    parser.add_argument("--save", type=Path, help="keep the CPU's figures in this JSON file")
    options = parser.parse_args()
    parts = [options.only] if options.only else PARTS
    rows = all_rows(options.family, "SMALL_ROWS" if options.small else "ROWS")
    rows = [row for row in rows if row.is_headline or options.small or not options.headline]
    rows = [row for row in rows if re.search(options.match, row.label)]
    figures: dict[str, Any] = {}
    if "cpu" in parts:
        figures |= {"machine": cpu.describe_machine(), "cpu": cpu.run(rows, options.rounds)}
    if "limits" in parts:
        figures["limits"] = limits.run(options.rounds)
    if "growth" in parts:
        figures["growth"] = scaling.run(options.match, options.rounds)
    if options.save:
        options.save.write_text(json.dumps(figures))
    if "gpu" in parts and not gpu.run(rows, options.rounds, not options.headline):
        raise SystemExit(1)


main()
