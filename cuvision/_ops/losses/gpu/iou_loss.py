"""Launches ``iou_loss.cu``."""

from cuvision._core.dtypes import Array
from cuvision._gpu.loader import capped_grid, ceil_div, element_strides, load_kernel, type_name
from cuvision._ops.boxes.gpu.box_layout import row_layout
from cuvision._ops.losses.gpu.sums import THREADS, launch_tiles
from cuvision._ops.losses.params import BoxLoss

_SOURCE = "losses/iou_loss"


def iou_loss(first: Array, second: Array, loss: BoxLoss, out: Array) -> None:
    """From two [N, 4] arrays, fill `out` with the losses, or with their sum."""
    kernel = load_kernel(_SOURCE, BOX=type_name(out.dtype))

    def launch(blocks: int, target: Array, is_summed: bool) -> None:
        kernel((blocks,), (THREADS,), *_described(first, second), loss, target, is_summed)

    launch_tiles(launch, ceil_div(len(first), THREADS), out)


def iou_loss_backward(
    grads: Array, first: Array, second: Array, loss: BoxLoss, *outs: Array | None
) -> None:
    """Fill each of the two [N, 4] `outs` that is not None."""
    load_kernel(_SOURCE, "iou_loss_backward", BOX=type_name(grads.dtype))(
        capped_grid(ceil_div(len(first), THREADS)), (THREADS,),
        grads, *element_strides(grads), *_described(first, second), loss, *outs,
    )  # fmt: skip


def _described(first: Array, second: Array) -> tuple[object, ...]:
    return first, row_layout(first[None]), second, row_layout(second[None]), len(first)
