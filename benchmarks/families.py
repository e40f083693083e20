"""The modules that hold the benchmark's rows, in groups that a GPU times within minutes."""

FAMILIES = {
    "boxes": ("nms", "soft_nms", "multiclass_nms", "boxes"),
    "losses": ("losses",),
    "masks": ("masks",),
    "regions": ("regions",),
    "sampling": ("grid_sample", "warp", "ms_deform_attn"),
    "frames": ("frames",),
    "layers": ("convolutions", "layers"),
}
