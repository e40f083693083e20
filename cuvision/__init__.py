"""Detection ops and grid sampling on CuPy and NumPy arrays, with no PyTorch."""

from cuvision import nn
from cuvision._core.autocast import autocast
from cuvision._core.detections import Detections, Letterboxed, MergedBoxes
from cuvision._core.gradients import (
    BoxGradients,
    DeformConv2dGradients,
    GridSampleGradients,
    MSDeformAttnGradients,
)
from cuvision._core.interop.export import to_framework
from cuvision._core.interop.view import from_dlpack
from cuvision._cpu.threads import get_num_threads, set_num_threads
from cuvision._diagnostics.info import Info, info
from cuvision._ops.boxes.box_area import box_area
from cuvision._ops.boxes.box_coder import decode_boxes, decode_boxes_backward, encode_boxes
from cuvision._ops.boxes.box_convert import box_convert, box_convert_backward
from cuvision._ops.boxes.box_iou import (
    box_iou,
    complete_box_iou,
    distance_box_iou,
    generalized_box_iou,
)
from cuvision._ops.boxes.box_iou_backward import box_iou_backward
from cuvision._ops.boxes.clip_boxes_to_image import clip_boxes_to_image
from cuvision._ops.boxes.remove_small_boxes import remove_small_boxes
from cuvision._ops.boxes.transform_boxes import transform_boxes
from cuvision._ops.boxes.transform_points import transform_points
from cuvision._ops.convolution.deform_conv2d import deform_conv2d, deform_conv2d_backward
from cuvision._ops.frames.crop_and_resize import crop_and_resize
from cuvision._ops.frames.fit_matrix import fit_matrix
from cuvision._ops.frames.letterbox import letterbox, letterbox_matrix
from cuvision._ops.frames.nv12 import NV12
from cuvision._ops.frames.resize import resize
from cuvision._ops.frames.warp import warp
from cuvision._ops.losses.focal_loss import sigmoid_focal_loss, sigmoid_focal_loss_backward
from cuvision._ops.losses.iou_loss import (
    complete_box_iou_loss,
    complete_box_iou_loss_backward,
    distance_box_iou_loss,
    distance_box_iou_loss_backward,
    generalized_box_iou_loss,
    generalized_box_iou_loss_backward,
)
from cuvision._ops.masks.mask_iou import mask_iou
from cuvision._ops.masks.masks_to_boxes import masks_to_boxes
from cuvision._ops.masks.paste_masks import paste_masks
from cuvision._ops.masks.prototype_masks import prototype_masks
from cuvision._ops.masks.rle_encode import rle_encode
from cuvision._ops.regions.multiscale_roi_align import (
    multiscale_roi_align,
    multiscale_roi_align_backward,
)
from cuvision._ops.regions.ps_roi_align import ps_roi_align, ps_roi_align_backward
from cuvision._ops.regions.ps_roi_pool import ps_roi_pool, ps_roi_pool_backward
from cuvision._ops.regions.roi_align import roi_align, roi_align_backward
from cuvision._ops.regions.roi_align_rotated import roi_align_rotated, roi_align_rotated_backward
from cuvision._ops.regions.roi_pool import roi_pool, roi_pool_backward
from cuvision._ops.sampling.affine_grid import affine_grid, affine_grid_backward
from cuvision._ops.sampling.grid_sample import grid_sample, grid_sample_backward
from cuvision._ops.sampling.ms_deform_attn import ms_deform_attn, ms_deform_attn_backward
from cuvision._ops.suppression.merge_boxes import merge_boxes
from cuvision._ops.suppression.multiclass_nms import multiclass_nms
from cuvision._ops.suppression.nms import batched_nms, nms
from cuvision._ops.suppression.soft_nms import soft_nms

__version__ = "0.1.0"

__all__ = [
    "NV12",
    "BoxGradients",
    "DeformConv2dGradients",
    "Detections",
    "GridSampleGradients",
    "Info",
    "Letterboxed",
    "MSDeformAttnGradients",
    "MergedBoxes",
    "affine_grid",
    "affine_grid_backward",
    "autocast",
    "batched_nms",
    "box_area",
    "box_convert",
    "box_convert_backward",
    "box_iou",
    "box_iou_backward",
    "clip_boxes_to_image",
    "complete_box_iou",
    "complete_box_iou_loss",
    "complete_box_iou_loss_backward",
    "crop_and_resize",
    "decode_boxes",
    "decode_boxes_backward",
    "deform_conv2d",
    "deform_conv2d_backward",
    "distance_box_iou",
    "distance_box_iou_loss",
    "distance_box_iou_loss_backward",
    "encode_boxes",
    "fit_matrix",
    "from_dlpack",
    "generalized_box_iou",
    "generalized_box_iou_loss",
    "generalized_box_iou_loss_backward",
    "get_num_threads",
    "grid_sample",
    "grid_sample_backward",
    "info",
    "letterbox",
    "letterbox_matrix",
    "mask_iou",
    "masks_to_boxes",
    "merge_boxes",
    "ms_deform_attn",
    "ms_deform_attn_backward",
    "multiclass_nms",
    "multiscale_roi_align",
    "multiscale_roi_align_backward",
    "nms",
    "nn",
    "paste_masks",
    "prototype_masks",
    "ps_roi_align",
    "ps_roi_align_backward",
    "ps_roi_pool",
    "ps_roi_pool_backward",
    "remove_small_boxes",
    "resize",
    "rle_encode",
    "roi_align",
    "roi_align_backward",
    "roi_align_rotated",
    "roi_align_rotated_backward",
    "roi_pool",
    "roi_pool_backward",
    "set_num_threads",
    "sigmoid_focal_loss",
    "sigmoid_focal_loss_backward",
    "soft_nms",
    "to_framework",
    "transform_boxes",
    "transform_points",
    "warp",
]
