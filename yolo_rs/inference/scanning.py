"""Detection in a whole scene, tile by tile."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np

from yolo_rs import console
from yolo_rs.geometry import Array, along
from yolo_rs.imagery.image import Image, Outline
from yolo_rs.inference import merging
from yolo_rs.inference.runners import BATCH, Runner
from yolo_rs.inference.tiling import Grid, Tile
from yolo_rs.spec import ModelSpec

# The part of an object that a seam cuts off may score far less than the object.
PART_SCORE = 0.05


def mostly_valid(boxes: Array, valid: Array | None) -> Array:
    """Which boxes have data under at least half of them."""
    if valid is None or not len(boxes):
        return np.ones(len(boxes), bool)
    sums = cv2.integral(valid.view(np.uint8))
    x1, y1 = np.clip(boxes[:, :2], 0, len(valid) - 1).astype(int).T
    x2, y2 = np.clip(np.ceil(boxes[:, 2:4]), 1, len(valid)).astype(int).T
    inside = sums[y2, x2] - sums[y1, x2] - sums[y2, x1] + sums[y1, x1]
    return 2 * inside >= np.maximum((x2 - x1) * (y2 - y1), 1)


def _batches(tiles: Iterator[Tile]) -> Iterator[tuple[list[Tile], Array]]:
    """The next batch is read while this one is in the network."""

    def read() -> tuple[list[Tile], Array] | None:
        batch = list(itertools.islice(tiles, 2 * BATCH))
        return (batch, np.stack([tile.view.pixels for tile in batch])) if batch else None

    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(read)
        while batch := coming.result():
            coming = reader.submit(read)
            yield batch


def scan(
    runner: Runner, image: Image, grid: Grid, spec: ModelSpec, outline: Outline | None, score: float
) -> tuple[Array, Array, Array]:
    """Boxes in the image's pixels, with their scores and classes."""
    parts = [
        (
            np.zeros((0, spec.head.row_length), np.float32),
            np.zeros(0, np.float32),
            *np.zeros((3, 0), int),
        )
    ]
    with console.bar(len(grid), "Scanning") as reached:
        for tiles, pixels in _batches(grid.tiles(image, spec.channels, outline)):
            results = runner(pixels, min(score, PART_SCORE))
            for (column, row, view), (boxes, scores, classes) in zip(tiles, results, strict=True):
                keep = mostly_valid(boxes, view.valid)
                if count := int(keep.sum()):
                    corner = along(boxes, (grid.across.starts[column], grid.down.starts[row]))
                    tile = np.full(count, column), np.full(count, row)
                    parts.append((boxes[keep] + corner, scores[keep], classes[keep], *tile))
            reached(row * len(grid.across.starts) + column + 1)
    found = merging.Found(*map(np.concatenate, zip(*parts, strict=True)))
    boxes, scores, classes = merging.merge(found, grid, spec.head.shape)
    return grid.to_source(boxes), scores, classes
