"""Find the galaxies in a huge image, a tile at a time, on a Dask cluster.

Each worker finds boxes in one tile and suppresses them. Tiles overlap a little, so a small galaxy
on a seam is found twice, and a large one in parts. `merge_boxes` joins both kinds. The image is the
Hubble eXtreme Deep Field (NASA), as scikit-image ships it, repeated to any size; no process holds
all of it.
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
from scipy import ndimage
from skimage import data

import cuvision

MIN_BRIGHTNESS, MIN_AREA = 50, 20  # of a galaxy, in levels and pixels
MAX_SHARED = 0.25  # of the smaller box; two that share more are taken for one galaxy
OVERLAP = 16  # on each side of a tile

Window = tuple[slice, slice]


def huge_image(height: int, width: int) -> da.Array:
    """In a real program this is ``da.from_zarr(...)``, or the like."""
    photo = data.hubble_deep_field().max(axis=2)
    repeats = -(-height // photo.shape[0]), -(-width // photo.shape[1])
    return da.tile(da.from_array(photo), repeats)[:height, :width]


def stand_in_network(pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The [N, 4] box of each bright patch, and its area as the [N, 1] score of the one class."""
    smooth = cuvision.nn.avg_pool2d(pixels[None].astype(np.float32), 3, 1, 1)[0]
    patches, count = ndimage.label(smooth > MIN_BRIGHTNESS)
    boxes = [(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(patches)]
    # float64 places a box to the pixel in an image of any size.
    return np.float64(boxes).reshape(count, 4), np.float64(np.bincount(patches.ravel())[1:, None])


def detect(pixels: np.ndarray) -> cuvision.Detections:
    boxes, scores = stand_in_network(pixels)
    return cuvision.multiclass_nms(
        boxes[None], scores[None], MAX_SHARED, score_threshold=MIN_AREA, max_detections=len(boxes),
        metric="ios",
    ).unpad()[0]  # fmt: skip


def windows(size: tuple[int, int], tile: int) -> Iterator[Window]:
    def cuts(length: int) -> Iterator[slice]:
        for start in range(0, length, tile):
            yield slice(max(start - OVERLAP, 0), min(start + tile + OVERLAP, length))

    return itertools.product(cuts(size[0]), cuts(size[1]))


def in_whole_image(found: cuvision.Detections, window: Window) -> np.ndarray:
    """Rows of (x1, y1, x2, y2, score)."""
    rows, columns = window
    return np.column_stack([found.boxes + [columns.start, rows.start] * 2, found.scores])


def merge(tables: list[np.ndarray]) -> np.ndarray:
    table = np.concatenate(tables)
    merged = cuvision.merge_boxes(
        table[:, :4], table[:, 4], MAX_SHARED, method="union", metric="ios"
    )
    return np.column_stack([merged.boxes, merged.scores])


def detect_in_tiles(image: da.Array, tile: int) -> list[np.ndarray]:
    """Each tile's table, from whichever cluster or scheduler Dask is set to use."""
    tasks = [
        dask.delayed(in_whole_image)(dask.delayed(detect)(image[window]), window)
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
    print(f"Saved rows of (x1, y1, x2, y2, score) in {options.output}")


if __name__ == "__main__":
    main()
