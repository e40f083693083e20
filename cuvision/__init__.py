"""Detection ops and grid sampling on CuPy and NumPy arrays, with no PyTorch."""

from cuvision._core.casting import autocast
from cuvision._core.detections import Detections
from cuvision._core.interchange import from_dlpack, to_framework
from cuvision._cpu.threads import get_num_threads, set_num_threads
from cuvision._ops.box_area import box_area
from cuvision._ops.box_convert import box_convert
from cuvision._ops.box_iou import box_iou, complete_box_iou, distance_box_iou, generalized_box_iou
from cuvision._ops.clip_boxes_to_image import clip_boxes_to_image
from cuvision._ops.grid_sample import grid_sample
from cuvision._ops.masks_to_boxes import masks_to_boxes
from cuvision._ops.multiclass_nms import multiclass_nms
from cuvision._ops.nms import batched_nms, nms
from cuvision._ops.remove_small_boxes import remove_small_boxes
from cuvision._ops.roi_align import roi_align
from cuvision._ops.soft_nms import soft_nms

__version__ = "0.1.0"

__all__ = [
    "Detections",
    "autocast",
    "batched_nms",
    "box_area",
    "box_convert",
    "box_iou",
    "clip_boxes_to_image",
    "complete_box_iou",
    "distance_box_iou",
    "from_dlpack",
    "generalized_box_iou",
    "get_num_threads",
    "grid_sample",
    "masks_to_boxes",
    "multiclass_nms",
    "nms",
    "remove_small_boxes",
    "roi_align",
    "set_num_threads",
    "soft_nms",
    "to_framework",
]
