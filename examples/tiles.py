"""Find the galaxies in a huge image, a tile at a time, on a Dask cluster.

Each worker scores boxes in one tile and suppresses them. Tiles overlap, so a galaxy near a seam is
found twice, and one more NMS over what comes back merges those. The image is the Hubble eXtreme
Deep Field (NASA), as scikit-image ships it, repeated to any size; no process holds all of it.
"""

import argparse
import itertools
import logging
from collections.abc import Iterator
from pathlib import Path

import dask
import dask.array as da
import numpy as np
from dask.distributed import Client, LocalCluster
from skimage import data

import cuvision

SIDES = (5, 11, 23)  # of the boxes: one class each
MIN_CONTRAST, MAX_OVERLAP = 60, 0.1
# Nearer to a cut than this, a box may lack its surroundings, or the box that would suppress it.
GUARD = 4 * max(SIDES)
OVERLAP = GUARD + max(SIDES)  # on each side of a tile, so that every box clears some tile's guard

Window = tuple[slice, slice]


def huge_image(height: int, width: int) -> da.Array:
    """In a real program this is ``da.from_zarr(...)``, or the like."""
    photo = data.hubble_deep_field().max(axis=2)
    repeats = -(-height // photo.shape[0]), -(-width // photo.shape[1])
    return da.tile(da.from_array(photo), repeats)[:height, :width]


def stand_in_network(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """[N, C, 4] boxes, and as [N, C] scores how much brighter each is than its surroundings."""
    image = pixels[None].astype(np.float32)

    def mean(side: int) -> np.ndarray:
        return cuvision.nn.avg_pool2d(image, side, 1, side // 2, count_include_pad=False)[0]

    scores = np.stack([mean(side) - mean(2 * side + 1) for side in SIDES], axis=-1)
    y, x = np.nonzero(scores.max(axis=-1) > MIN_CONTRAST)
    centres = np.stack([x, y, x, y], axis=-1)[:, None] + 0.5
    # float64 places a box to the half pixel in an image of any size.
    return centres + np.outer(SIDES, [-0.5, -0.5, 0.5, 0.5]), scores[y, x]


def detect(pixels: np.ndarray) -> cuvision.Detections:
    boxes, scores = stand_in_network(pixels)
    return cuvision.multiclass_nms(
        boxes[None], scores[None], MAX_OVERLAP, score_threshold=MIN_CONTRAST,
        max_detections=len(boxes), class_agnostic=True,
    ).unpad()[0]  # fmt: skip


def windows(size: tuple[int, int], tile: int) -> Iterator[Window]:
    def cuts(length: int) -> Iterator[slice]:
        for start in range(0, length, tile):
            yield slice(max(start - OVERLAP, 0), min(start + tile + OVERLAP, length))

    return itertools.product(cuts(size[0]), cuts(size[1]))


def trusted(found: cuvision.Detections, window: Window, size: tuple[int, int]) -> np.ndarray:
    """Rows of (x1, y1, x2, y2, score, label) in the whole image, without those near a cut."""
    rows, columns = window
    start, stop = np.array([columns.start, rows.start]), np.array([columns.stop, rows.stop])
    boxes = found.boxes + np.tile(start, 2)
    clears_start = (boxes[:, :2] >= start + GUARD) | (start == 0)
    clears_stop = (boxes[:, 2:] <= stop - GUARD) | (stop == size[::-1])
    table = np.column_stack([boxes, found.scores, found.labels])
    return table[(clears_start & clears_stop).all(axis=1)]


def merge(tables: list[np.ndarray]) -> np.ndarray:
    table = np.concatenate(tables)
    return table[cuvision.nms(table[:, :4], table[:, 4], MAX_OVERLAP)]


def detect_in_tiles(image: da.Array, tile: int) -> list[np.ndarray]:
    """Each tile's table, from whichever cluster or scheduler Dask is set to use."""
    tasks = [
        dask.delayed(trusted)(dask.delayed(detect)(image[window]), window, image.shape)
        for window in windows(image.shape, tile)
    ]
    return list(dask.compute(*tasks))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, nargs=2, default=(20_000, 20_000), help="height, width")
    parser.add_argument("--tile", type=int, default=2048, help="a tile's side, without the overlap")
    parser.add_argument("--scheduler", help="a cluster's address (default: start a local one)")
    parser.add_argument("--output", type=Path, default=Path("tiles.npy"), help="the table to save")
    options = parser.parse_args()
    cluster = options.scheduler or LocalCluster(
        threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0",
        silence_logs=logging.ERROR,
    )  # fmt: skip
    with Client(cluster) as client:
        print(f"Workers: {len(client.nthreads())}")
        tables = detect_in_tiles(huge_image(*options.size), options.tile)
    if not options.scheduler:
        cluster.close()
    table = merge(tables)
    print(f"Merged {sum(map(len, tables)):,} boxes of {len(tables)} tiles into {len(table):,}")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    np.save(options.output, table)
    print(f"Saved rows of (x1, y1, x2, y2, score, label) in {options.output}")


if __name__ == "__main__":
    main()
