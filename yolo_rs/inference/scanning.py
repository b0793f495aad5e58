"""Detection in a whole scene, tile by tile."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import cv2
import numpy as np

from yolo_rs import console, machine
from yolo_rs.geometry import Array, along
from yolo_rs.imagery.image import Image, Outline
from yolo_rs.inference import merging
from yolo_rs.inference.merging import Found
from yolo_rs.inference.runners import BATCH, Kept, Runner
from yolo_rs.inference.tiling import Grid, Tile
from yolo_rs.spec import ModelSpec

Item = TypeVar("Item")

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


def in_batches(items: Iterator[Item]) -> Iterator[list[Item]]:
    """Where there is a core for it, the next batch is read while this one is in the network."""

    def read() -> list[Item]:
        return list(itertools.islice(items, 2 * BATCH))

    if machine.cores() == 1:
        yield from iter(read, [])
        return
    with ThreadPoolExecutor(1) as reader:
        coming = reader.submit(read)
        while batch := coming.result():
            coming = reader.submit(read)
            yield batch


def placed(tile: Tile, kept: Kept, corner: tuple[int, int]) -> Found:
    """What was found on the data of a tile, in the pixels in which it has this corner."""
    on_data = mostly_valid(kept[0], tile.view.valid)
    rows, scores, classes = (values[on_data] for values in kept)
    where = np.full(len(rows), tile.column), np.full(len(rows), tile.row)
    return Found(rows + along(rows, corner), scores, classes, *where)


def joined(parts: list[Found], spec: ModelSpec) -> Found:
    nothing = np.zeros((0, spec.head.row_length)), np.zeros(0, np.float32), *np.zeros((3, 0), int)
    return Found(*map(np.concatenate, zip(nothing, *parts, strict=True)))


def merged(parts: list[Found], grid: Grid, spec: ModelSpec) -> Kept:
    """One row for each object, in the image's pixels, with its score and class."""
    rows, scores, classes = merging.merge(joined(parts, spec), grid, spec.head.shape)
    return grid.to_source(rows), scores, classes


def scan(
    runner: Runner, image: Image, grid: Grid, spec: ModelSpec, outline: Outline | None, score: float
) -> Kept:
    parts = []
    with console.bar(len(grid), "Scanning") as reached:
        for tiles in in_batches(grid.tiles(image, spec.channels, outline)):
            results = runner(np.stack([tile.view.pixels for tile in tiles]), min(score, PART_SCORE))
            for tile, kept in zip(tiles, results, strict=True):
                if len(kept[0]):
                    parts.append(placed(tile, kept, grid.corner(tile)))
            reached(tile.row * len(grid.across.starts) + tile.column + 1)
    return merged(parts, grid, spec)
