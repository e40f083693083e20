"""Print the benchmark's tables as Markdown."""

import argparse

from benchmarks import cpu, gpu, grid_sample, limits, nms, roi_align

PARTS = ("cpu", "limits", "gpu")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=PARTS, help="run one part alone")
    parser.add_argument("--match", default="", help="run only rows whose label has this text")
    parser.add_argument("--rounds", type=int, default=5, help="rounds of timing (default: 5)")
    options = parser.parse_args()
    parts = [options.only] if options.only else PARTS
    rows = nms.ROWS + roi_align.ROWS + grid_sample.ROWS
    rows = [row for row in rows if options.match in row.label]
    if "cpu" in parts:
        cpu.run(rows, options.rounds)
    if "limits" in parts:
        limits.run(options.rounds)
    if "gpu" in parts:
        gpu.run(rows, options.rounds)


main()
