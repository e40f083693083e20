"""The modules that hold the benchmark's rows, in groups that a GPU times within minutes."""

import importlib
from typing import Any

FAMILIES = {
    "boxes": ("nms", "soft_nms", "multiclass_nms", "boxes"),
    "losses": ("losses",),
    "masks": ("masks",),
    "regions": ("regions",),
    "sampling": ("grid_sample", "warp", "ms_deform_attn"),
    "frames": ("frames",),
    "layers": ("convolutions", "layers"),
}


def all_rows(family: str | None = None, table: str = "ROWS") -> list[Any]:
    """The rows of one family, or of all. A module may also have a table of `SMALL_ROWS`."""
    groups = [FAMILIES[family]] if family else FAMILIES.values()
    modules = [importlib.import_module(f"benchmarks.{name}") for own in groups for name in own]
    return [row for module in modules for row in getattr(module, table, [])]
