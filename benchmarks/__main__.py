"""Print the benchmark's tables as Markdown."""

import argparse
import re

from benchmarks import (
    boxes,
    convolutions,
    cpu,
    gpu,
    grid_sample,
    layers,
    limits,
    ms_deform_attn,
    multiclass_nms,
    nms,
    regions,
    soft_nms,
    warp,
)

PARTS = ("cpu", "limits", "gpu")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--only", choices=PARTS, help="run one part alone")
    parser.add_argument("--match", default="", help="run only rows whose label has this pattern")
    parser.add_argument("--rounds", type=int, default=5, help="rounds of timing (default: 5)")
    parser.add_argument("--targets", action="store_true", help="run only rows with a GPU target")
    parser.add_argument("--small", action="store_true", help="run a few tiny rows, to rehearse")
    options = parser.parse_args()
    parts = [options.only] if options.only else PARTS
    modules = (nms, soft_nms, multiclass_nms, boxes, regions, grid_sample, warp, ms_deform_attn)
    modules += (convolutions, layers)
    rows = [row for module in modules for row in module.ROWS if re.search(options.match, row.label)]
    if options.small:
        rows = [row for module in modules for row in getattr(module, "SMALL_ROWS", [])]
    rows = [row for row in rows if row.gpu_target or not options.targets]
    if "cpu" in parts:
        cpu.run(rows, options.rounds)
    if "limits" in parts:
        limits.run(options.rounds)
    if "gpu" in parts and not gpu.run(rows, options.rounds, options.small):
        raise SystemExit(1)


main()
