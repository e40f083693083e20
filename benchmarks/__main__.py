"""Print the benchmark's tables as Markdown."""

import argparse
import importlib
import re

from benchmarks import cpu, gpu, limits, scaling
from benchmarks.families import FAMILIES

PARTS = ("cpu", "limits", "growth", "gpu")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=PARTS, help="run one part alone")
    parser.add_argument("--family", choices=FAMILIES, help="run only the rows of these ops")
    parser.add_argument("--match", default="", help="run only rows whose label has this pattern")
    parser.add_argument("--rounds", type=int, default=5, help="rounds of timing (default: 5)")
    parser.add_argument("--headline", action="store_true", help="run the main rows, in one form")
    parser.add_argument("--small", action="store_true", help="run a few tiny rows, to rehearse")
    options = parser.parse_args()
    parts = [options.only] if options.only else PARTS
    families = [FAMILIES[options.family]] if options.family else FAMILIES.values()
    modules = [importlib.import_module(f"benchmarks.{name}") for own in families for name in own]
    if options.small:
        rows = [row for module in modules for row in getattr(module, "SMALL_ROWS", [])]
    else:
        rows = [row for module in modules for row in module.ROWS]
        rows = [row for row in rows if row.is_headline or not options.headline]
    rows = [row for row in rows if re.search(options.match, row.label)]
    if "cpu" in parts:
        cpu.run(rows, options.rounds)
    if "limits" in parts:
        limits.run(options.rounds)
    if "growth" in parts:
        scaling.run(options.match, options.rounds)
    if "gpu" in parts and not gpu.run(rows, options.rounds, not options.headline):
        raise SystemExit(1)


main()
