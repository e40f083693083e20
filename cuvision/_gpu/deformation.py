"""The launch side of ``deformation.cuh``."""

from collections.abc import Callable
from typing import Any, NamedTuple

from cuvision._core.blocks import Block
from cuvision._core.convolutions import Convolution, Deformation, runs_of
from cuvision._core.dtypes import Array
from cuvision._gpu.images import (
    Access,
    Result,
    describe_images,
    describe_result,
    lanes_for,
    plan_access,
)
from cuvision._gpu.items import THREADS, describe_columns
from cuvision._gpu.loader import blocks_for

_ABSENT = Result(0, 0, 0, 0, 0, False)
_MOST_LANES = 8  # a cache line of packs; more would each place the same taps for less work


class Job(NamedTuple):
    samples: int
    first_row: int
    first_column: int
    offset_groups: int
    run_length: int
    runs_per_group: int
    runs_per_offset_group: int


def plan_reading(
    convolution: Convolution, deformation: Deformation, *others: Array | None
) -> Access:
    """For a kernel that reads packs of the images."""
    length = runs_of(convolution, deformation).length
    arrays = [array for array in (*deformation, *others) if array is not None]
    options, pack, _ = plan_access([convolution.images], True, *arrays, run=length)
    return Access(options, pack, lanes_for(blocks_for(length, pack), _MOST_LANES))


def with_steps(deformation: Deformation) -> list[Any]:
    """Each array, and then its description."""
    arguments = []
    for array in deformation:
        arguments += [array, _ABSENT if array is None else describe_result(array, 1)]
    return arguments


def launch_on_samples(
    launch: Callable[..., None],
    convolution: Convolution,
    deformation: Deformation,
    block: Block,
    columns: Array,
    lanes: int,
    *arguments: Any,
) -> None:
    """`arguments` follow those that all the kernels take."""
    images, _, window, _ = convolution
    shape, per_pixel = describe_columns(columns, window.taps), deformation.offset.shape[1] // 2
    corner, runs = (block.rows.start, block.columns.start), runs_of(convolution, deformation)
    job = Job(shape.pixels * per_pixel, *corner, per_pixel // window.taps, *runs)
    launch(
        (blocks_for(job.samples, THREADS // lanes),), (lanes, THREADS // lanes), job, window, shape,
        describe_images(images), *with_steps(deformation.within(block)), *arguments,
    )  # fmt: skip
