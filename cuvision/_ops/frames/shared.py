"""The one path that the ops on frames take, once their own arguments are checked."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from cuvision._core.devices import backend_for
from cuvision._core.dispatch.entries import Batching, Function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.samples import SIDE, SampleData
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import UINT8, Array
from cuvision._core.images import as_nchw, check_layout, result_shape
from cuvision._ops.frames.filters import Filter, Placement
from cuvision._ops.frames.inputs import Frames, is_frame_list
from cuvision._ops.frames.nv12 import NV12
from cuvision._ops.sampling.labels import is_label_dtype, kernel_passes
from cuvision._ops.sampling.pixel_transform import PixelTransform
from cuvision._ops.sampling.shared import Storing, take_result


def frame_op(
    *values: str,
    batching: Batching | Callable[[dict[str, Any]], Batching] = "loop",
    **array_lists: Callable[[Any], bool],
) -> Callable[[Function], Function]:
    """`operation` for an op on frames. `values` names the arguments that may be on the host."""
    return operation(
        "input",
        *values,
        "out",
        values=values,
        array_lists={"input": is_frame_list, **array_lists},
        takes_integers=True,
        batching=batching,
        unbatched=tuple(name for name in values if name in ("fill", "scale", "offset")),
    )


class FrameCall(NamedTuple):
    """What every op on frames has, once it is checked."""

    frames: Frames
    storing: Storing
    result: ArraySpec
    channels_last: bool  # in the result


def describe_call(
    op: str,
    frames: Frames,
    storing: Storing,
    out_layout: Any,
    shape: tuple[int, ...],
    rank: int = 4,
) -> FrameCall:
    """`shape` is the result's (images, height, width).

    A `rank` of 3 drops the batch axis, and a `rank` of 2 drops the channel axis too.
    """
    channels_last = frames.channels_last
    if out_layout is not None:
        channels_last = check_layout(op, "out_layout", out_layout)
    whole = result_shape(shape[0], frames.batches[0].shape[1], shape[1:], channels_last)
    spec = ArraySpec(shape[1:] if rank == 2 else whole[4 - rank :], storing.dtype)
    return FrameCall(frames, storing, spec, channels_last)


def new_or_out(op: str, call: FrameCall, out: Any, **others: Any) -> Array:
    """The result's memory. `others` are the op's other arrays, which `out` must not overlap."""
    read = {"input": call.frames.batches[0]} if out is None else call.frames.by_name() | others
    return take_result(op, call.result, call.storing, out, **read)


def passes(call: FrameCall, result: Array) -> list[tuple[Frames, PixelTransform, Array]]:
    """The frames, transform and [N, C, H, W] output of each call to a backend."""
    if not result.size:
        return []
    frames, transform = call.frames, call.storing.transform
    if result.ndim == 2:
        planes = result[None, None]
    else:
        planes = as_nchw(result if result.ndim == 4 else result[None], call.channels_last)
    if not is_label_dtype(frames.batches[0].dtype):
        return [(frames, transform, planes)]
    return [
        (frames._replace(batches=batches), words, out)
        for batches, words, out in kernel_passes(frames.batches, transform, planes)
    ]


def resize_into(
    result: Array,
    call: FrameCall,
    filter: Filter,
    boxes: Any = None,
    placements: list[Placement] | None = None,
) -> None:
    """Resize each of `boxes`, or else each frame. `placements` has one for each batch."""
    for frames, transform, out in passes(call, result):
        places = placements or [Placement(0, 0, *out.shape[2:])] * len(frames.batches)
        backend_for(out, "frames.resize").resize(frames, boxes, places, filter, transform, out)


def sample_frames(data: SampleData) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Two images of each kind, with the options that give them the data's layout and dtype."""
    yield data.images(3), {"layout": data.layout}
    options = {"scale": 1 / 255, "layout": "NHWC", "out_layout": data.layout, "dtype": data.dtype}
    yield data.random.randint(0, 256, (2, SIDE, SIDE, 3)).astype(UINT8), options
    surfaces = data.random.randint(0, 256, (2, SIDE * 3 // 2, SIDE)).astype(UINT8)
    yield NV12(surfaces, standard="bt709"), options
