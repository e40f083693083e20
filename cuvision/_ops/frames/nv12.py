"""A video decoder's frames, and how they read as RGB."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

from cuvision._core.checks import check_choice, check_flag
from cuvision._core.devices import broadcast_to
from cuvision._core.dispatch.entries import ArrayRecord
from cuvision._core.dispatch.specs import ArraySpec
from cuvision._core.dtypes import UINT8, Array
from cuvision.typing import ArrayLike, ColorStandard

_STANDARDS = {"bt601": 0, "bt709": 1}
_RED_AND_BLUE_IN_LUMA = (0.299, 0.114), (0.2126, 0.0722)


class Colors(NamedTuple):
    """The coefficients that convert Y, U - 128 and V - 128 to RGB."""

    luma_gain: float
    luma_bias: float
    red_v: float
    green_u: float
    green_v: float
    blue_u: float


def _colors(red: float, blue: float, full_range: bool) -> Colors:
    black, luma_gain, chroma_gain = (0, 1.0, 1.0) if full_range else (16, 255 / 219, 255 / 224)
    red_v, blue_u = 2 * (1 - red) * chroma_gain, 2 * (1 - blue) * chroma_gain
    green = 1 - red - blue
    green_u, green_v = -blue_u * blue / green, -red_v * red / green
    return Colors(luma_gain, -black * luma_gain, red_v, green_u, green_v, blue_u)


COLORS = [
    _colors(*shares, is_full) for shares in _RED_AND_BLUE_IN_LUMA for is_full in (False, True)
]


@dataclass(frozen=True, eq=False)
class NV12(ArrayRecord):
    """A decoder's frame, or a batch of them, which the ops on frames read as channels-last RGB.

    It is only a view: each pixel is converted as it is read, and clipped to [0, 255] before it is
    filtered. Each chroma sample serves its 2×2 pixels, as in OpenCV.

    Parameters
    ----------
    y : [H * 3 / 2, W] uint8 array, or [H, W] with `uv`
        The whole frame, or its luma. It may have a batch axis, and any pitch: slice the padding
        off, as in ``surface[:, :width]``.
    uv : [H / 2, W / 2, 2] or [H / 2, W] uint8 array, optional
        The chroma. For NV21, pass ``vu[..., ::-1]``.
    standard : {"bt601", "bt709"}
        The stream's colour matrix. HD video is usually BT.709, while SD video, JPEG and OpenCV's
        ``COLOR_YUV2RGB_NV12`` are BT.601. A wrong one shifts the colours, so there is no default.
    full_range : bool
        False has luma run from 16 to 235, as most video does. True has it from 0 to 255.

    Examples
    --------
    >>> import numpy as np, cuvision
    >>> surface = np.full((1620, 2048), 128, np.uint8)  # a grey 1080p frame, with a pitch of 2048
    >>> cuvision.resize(cuvision.NV12(surface[:, :1920], standard="bt709"), (1, 1))
    array([[[130, 130, 130]]], dtype=uint8)
    """

    y: ArrayLike
    uv: ArrayLike | None = None
    _: KW_ONLY
    standard: ColorStandard
    full_range: bool = False

    array_fields = "y", "uv"

    def __post_init__(self) -> None:
        check_choice("NV12", "standard", self.standard, _STANDARDS)
        check_flag("NV12", "full_range", self.full_range)
        arrays = self.arrays().values()
        if all(hasattr(array, "shape") for array in arrays):  # the op checks any others
            _split_planes("NV12", *(ArraySpec(tuple(array.shape), UINT8) for array in arrays))


class Chroma(NamedTuple):
    planes: Array  # [N, 2, H / 2, W / 2]
    colors: int  # an index into COLORS


def check_nv12(op: str, name: str, frame: NV12, *arrays: Array) -> tuple[Array, Chroma, int]:
    """From a frame's own arrays: its luma broadcast to [N, 3, H, W], its chroma, and its rank."""
    for array in arrays:
        if array.dtype != UINT8:
            raise TypeError(f"{op}: the planes of {name} must be uint8, got {array.dtype}")
    y, uv = _split_planes(op, *arrays)
    rank = y.ndim + 1
    y, uv = (y[None], uv[None]) if y.ndim == 2 else (y, uv)
    chroma = Chroma(uv.transpose(0, 3, 1, 2), 2 * _STANDARDS[frame.standard] + frame.full_range)
    return broadcast_to(y[:, None], (len(y), 3, *y.shape[1:])), chroma, rank


def _without_channel_axis(plane: Any) -> Any:
    """Some decoders give a plane a last axis of length 1."""
    return plane[..., 0] if plane.ndim > 2 and plane.shape[-1] == 1 else plane


def _split_planes(op: str, y: Any, uv: Any = None) -> tuple[Array, Array]:
    """Views of [..., H, W] and [..., H / 2, W / 2, 2]."""
    given = y.shape
    if y.ndim in (3, 4) and given[-1] == 3:
        raise ValueError(
            f"{op}: y must be a plane, got {given}; if that is an RGB frame, pass it without NV12"
        )
    y, uv = _without_channel_axis(y), None if uv is None else _without_channel_axis(uv)
    if y.ndim not in (2, 3):
        raise ValueError(
            f"{op}: y must be [rows, W] or [N, rows, W], got {given}; reshape it to one of those"
        )
    *batch, height, width = y.shape
    if uv is None:
        if height % 3:
            raise ValueError(
                f"{op}: with no uv, y must have H * 3 / 2 rows for an even H, got {given}; "
                "if it is only the luma, pass uv too"
            )
        height = height // 3 * 2
        y, uv = y[..., :height, :], y[..., height:, :]
    if height % 2 or width % 2:
        raise ValueError(
            f"{op}: y must have an even height and width, got {height} × {width}; "
            "slice off the last row or column"
        )
    shape = *batch, height // 2, width // 2, 2
    if uv.shape not in (shape, (*batch, height // 2, width)):
        raise ValueError(f"{op}: uv must be {shape} for y of shape {given}, got {uv.shape}")
    return y, uv.reshape(*shape)
