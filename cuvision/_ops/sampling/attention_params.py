"""The arguments of deformable attention, as both backends take them."""

from typing import NamedTuple

from cuvision._core.dtypes import Array

MAX_LEVELS = 64  # a GPU kernel takes the levels' sizes by value


class Attention(NamedTuple):
    value: Array  # [B, S, heads, D]
    sizes: tuple[tuple[int, int], ...]  # the (height, width) of each level
    locations: Array  # [B, Q, heads * levels * points, 2], in a dtype that kernels read
    weights: Array  # [B, Q, heads * levels * points], also in such a dtype

    @property
    def points(self) -> int:
        return int(self.weights.shape[2] // (self.value.shape[2] * len(self.sizes)))
