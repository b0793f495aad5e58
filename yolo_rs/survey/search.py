"""Runs the network over blocks, here or on a worker."""

import contextlib
import itertools
import math
import queue
import threading
from collections.abc import Generator, Iterable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import shapely

from yolo_rs import machine
from yolo_rs.errors import BadFile
from yolo_rs.geometry.letterbox import Letterbox
from yolo_rs.imagery import outlines, sources
from yolo_rs.imagery.image import Image, Outline
from yolo_rs.inference import scanning
from yolo_rs.inference.detector import Detector
from yolo_rs.inference.merging import Found
from yolo_rs.inference.tiling import Tile
from yolo_rs.survey.plan import Block

# One thread reads about as fast as this many cores run a light network.
CORES_PER_READER = 2


class Searched(NamedTuple):
    found: Found  # In the pixels of the block's grid, or without one in the image's.
    seen: Outline  # The data that was looked at, in the image's pixels.
    size: tuple[int, int]  # The image's.


Outcome: TypeAlias = tuple[str, Searched | BadFile]  # With the block's key.


class _End(NamedTuple):
    """Follows a block's last tile."""

    seen: Outline
    size: tuple[int, int]
    letterbox: Letterbox | None = None


def _read(detector: Detector, image: Image, block: Block) -> Iterator[Tile | _End]:
    spec, grid = detector.spec, block.grid
    if not grid:
        view, letterbox = image.letterbox(spec.image_size, block.scale)
        yield Tile(0, 0, view)
        seen = shapely.transform(
            outlines.of_mask(view.valid, spec.image_size),
            lambda xy: (xy - letterbox.offset[:2]) / letterbox.gain[:2],
        )
        yield _End(seen & shapely.box(0, 0, *image.size), image.size, letterbox)
        return
    pieces = []
    for tile in grid.tiles(image, spec.channels, block.outline, block.part):
        pieces.append(outlines.of_mask(tile.view.valid, grid.size, grid.corner(tile)))
        yield tile
    x, y = grid.across, grid.down
    seen = shapely.transform(
        shapely.union_all(pieces), lambda xy: xy / (x.gain, y.gain) + (x.start, y.start)
    )
    yield _End(seen & shapely.box(x.start, y.start, x.end, y.end), image.size)


def _stream(
    detector: Detector, blocks: Iterable[Block]
) -> Iterator[tuple[Block, Tile | _End | BadFile]]:
    """A scene stays open from one of its blocks to the next, so that GDAL's cache serves both."""
    for path, own in itertools.groupby(blocks, lambda block: block.path):
        with contextlib.ExitStack() as stack:
            image = failure = None
            for block in own:
                try:
                    if not (image or failure):
                        opened = sources.open_image(path, detector.bands)
                        image = stack.enter_context(contextlib.closing(opened))
                    if image and not failure:
                        yield from ((block, item) for item in _read(detector, image, block))
                except BadFile as error:
                    failure = error
                if failure:
                    yield block, failure


def search(
    detector: Detector, blocks: Iterable[Block], floor: float, stop: threading.Event | None = None
) -> Iterator[Outcome]:
    """Each block's outcome in turn. Batches run on from one block into the next."""
    parts: list[Found] = []
    for batch in scanning.in_batches(_stream(detector, blocks)):
        if stop and stop.is_set():
            return
        squares = [item.view.pixels for _, item in batch if isinstance(item, Tile)]
        results = iter(detector.run(np.stack(squares), floor) if squares else ())
        for block, item in batch:
            if isinstance(item, Tile):
                corner = block.grid.corner(item) if block.grid else (0, 0)
                parts.append(scanning.placed(item, next(results), corner))
                continue
            found, parts = scanning.joined(parts, detector.spec), []
            if isinstance(item, BadFile):
                yield block.key, item
                continue
            if item.letterbox:
                found = found._replace(boxes=item.letterbox.to_source(found.boxes))
            yield block.key, Searched(found, item.seen, item.size)


def here(detector: Detector, blocks: list[Block], floor: float) -> Generator[Outcome, None, None]:
    """On all this machine's cores, in any order."""
    outcomes: queue.SimpleQueue[Outcome | BaseException | None] = queue.SimpleQueue()
    waiting, stop = iter(blocks), threading.Event()

    def lane() -> None:
        try:
            for outcome in search(detector, waiting, floor, stop):
                outcomes.put(outcome)
        except BaseException as error:
            outcomes.put(error)
        outcomes.put(None)

    lanes = [
        threading.Thread(target=lane) for _ in range(math.ceil(machine.cores() / CORES_PER_READER))
    ]
    for thread in lanes:
        thread.start()
    try:
        for _ in lanes:
            for outcome in iter(outcomes.get, None):
                if isinstance(outcome, BaseException):
                    raise outcome
                yield outcome
    finally:
        stop.set()
        for thread in lanes:
            thread.join()
