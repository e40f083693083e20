"""Masks as COCO's run-length strings."""

import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from cuvision._core.devices import backend_for
from cuvision._core.dispatch.entries import samples_of, shape_function
from cuvision._core.dispatch.operation import operation
from cuvision._core.dispatch.placeholders import derived
from cuvision._core.dispatch.samples import SIDE, Arguments, SampleData, arguments
from cuvision._core.dtypes import INDEX
from cuvision._ops.masks.params import take_masks
from cuvision.typing import Array, ArrayLike, RunLengths


@operation("masks", gives_indices=True, gives_arrays=False)
def rle_encode(masks: ArrayLike) -> list[RunLengths]:
    """Encode masks for a COCO results file.

    Parameters
    ----------
    masks : [N, H, W] array
        Of bool or any real dtype. A pixel is set if it is not zero.

    Returns
    -------
    list of dict
        ``{"size": [H, W], "counts": str}`` for each mask, ready for `json.dumps`. The counts are
        the compressed, column-major run lengths, with the same bytes as pycocotools gives.

    Notes
    -----
    On a GPU only the positions at which runs start reach the host, in two syncs.

    Examples
    --------
    >>> import cuvision
    >>> cuvision.rle_encode([[[0, 1, 1], [0, 1, 0]]])
    [{'size': [2, 3], 'counts': '231'}]
    """
    _, taken = _check("rle_encode", masks)
    count, height, width = taken.shape
    if taken.size:
        runs = backend_for(taken, "masks.find_changes").find_changes(taken)
    else:
        runs = [(np.empty(0, INDEX), np.zeros(count, INDEX))]
    records: list[RunLengths] = derived(_records, runs, height, width)
    return records


@shape_function(rle_encode)
def _check(op: str, masks: Any) -> tuple[list[RunLengths], Array]:
    """The result holds no arrays, so there is nothing to describe."""
    return [], take_masks(op, masks=masks)[0]


def _records(groups: Iterable[tuple[Array, Array]], height: int, width: int) -> list[RunLengths]:
    """Each group of masks is its changes, and where each mask's end among those. See `spell`."""
    records: list[RunLengths] = []
    for changes, ends in groups:
        text, text_ends = backend_for(changes, "masks.rle_text").spell(
            changes, ends, height * width
        )
        spans = itertools.pairwise([0, *text_ends])
        records += [{"size": [height, width], "counts": text[start:end]} for start, end in spans]
    return records


@samples_of(rle_encode)
def _samples(data: SampleData) -> Iterator[Arguments]:
    yield arguments(data.coordinates(3, SIDE, SIDE) > 0.8)
