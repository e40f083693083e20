"""Detection ops and grid sampling on CuPy and NumPy arrays, with no PyTorch."""

from cuvision._core.casting import autocast
from cuvision._core.interchange import from_dlpack, to_framework
from cuvision._cpu.threads import get_num_threads, set_num_threads
from cuvision._ops.grid_sample import grid_sample
from cuvision._ops.nms import nms
from cuvision._ops.roi_align import roi_align

__version__ = "0.1.0"

__all__ = [
    "autocast",
    "from_dlpack",
    "get_num_threads",
    "grid_sample",
    "nms",
    "roi_align",
    "set_num_threads",
    "to_framework",
]
