"""Cuts a scene into overlapping tiles at the model's scale, reading each pixel once."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from yolo_rs.geometry import Array, along
from yolo_rs.geometry.letterbox import PAD_VALUE, tile_starts
from yolo_rs.geometry.upright import clipped
from yolo_rs.imagery.image import Image, Outline, View, Window

# A scene is read in cells of about this many pixels. A row of tiles is all that is held.
CELL_PIXELS = 2**22
# A cell becomes a whole number of input pixels, at least this many. That rounds the scale a little.
_MIN_STEP = 64


class Tile(NamedTuple):
    column: int
    row: int
    view: View


class _Axis:
    """A window's width or height, in source pixels and at the model's scale."""

    def __init__(self, start: int, end: int, scale: float, size: int, overlap: float) -> None:
        self.start, self.end = start, end
        self.unit = 2 ** max(6, math.ceil(math.log2(_MIN_STEP / scale)))
        self.gain = round(self.unit * scale) / self.unit
        self.length = max(1, round((end - start) * self.gain))
        self.starts = tile_starts(self.length, size, overlap)

    def cells(self, wanted: int) -> Iterator[tuple[int, int, int, int]]:
        """Each cell's start and end in the source, and at the model's scale."""
        step = self.unit * max(1, wanted // self.unit)
        for first in range(self.start, self.end, step):
            last = min(first + step, self.end)
            scaled = round((first - self.start) * self.gain)
            if (end := max(1, round((last - self.start) * self.gain))) > scaled:
                yield first, last, scaled, end


def _joined(parts: list[tuple[View, tuple[slice, slice]]]) -> View:
    """A piece of each of several strips, one under the other."""
    pixels = np.vstack([strip.pixels[at] for strip, at in parts])
    if all(strip.valid is None for strip, _ in parts):
        return View(pixels, None)
    masks = [
        np.ones(strip.pixels[at].shape[:2], bool) if strip.valid is None else strip.valid[at]
        for strip, at in parts
    ]
    return View(pixels, np.vstack(masks))


class Grid:
    """The tiles of a window. Positions are in input pixels from that window's corner."""

    def __init__(self, window: Window, scale: Array, size: int, overlap: float) -> None:
        self.size = size
        self.across = _Axis(window[0], window[2], scale[0], size, overlap)
        self.down = _Axis(window[1], window[3], scale[1], size, overlap)

    def __len__(self) -> int:
        return len(self.across.starts) * len(self.down.starts)

    def frames(self, columns: Array, rows: Array) -> Array:
        """The boxes of these tiles."""
        x, y = self.across.starts[columns], self.down.starts[rows]
        return np.stack([x, y, x + self.size, y + self.size], axis=-1)

    def to_source(self, boxes: Array) -> Array:
        x, y = self.across, self.down
        moved = boxes / along(boxes, (x.gain, y.gain)) + along(boxes, (x.start, y.start))
        return clipped(moved, (0, 0, x.end, y.end)).astype(np.float32)

    def _strips(self, image: Image, channels: int) -> Iterator[View]:
        """The window from top to bottom at the model's scale."""
        width = max(self.across.length, self.size)
        rows = min(max(image.block_height, 256), 1024, int(512 / self.down.gain))
        for top, bottom, y1, y2 in self.down.cells(rows):
            pixels, valid = np.full((y2 - y1, width, channels), PAD_VALUE, np.uint8), None
            wanted = int(CELL_PIXELS / (bottom - top))
            for left, right, x1, x2 in self.across.cells(wanted):
                view = image.read((left, top, right, bottom), x2 - x1, y2 - y1)
                pixels[:, x1:x2] = view.pixels
                if view.valid is not None:
                    valid = np.ones(pixels.shape[:2], bool) if valid is None else valid
                    valid[:, x1:x2] = view.valid
            yield View(pixels, valid)

    def _wanted(self, row: int, outline: Outline | None) -> Array:
        columns = np.arange(len(self.across.starts))
        if outline is None:
            return columns
        from yolo_rs.imagery import outlines

        frames = self.to_source(self.frames(columns, np.full_like(columns, row)))
        return columns[outlines.shares_inside(outline, frames) > 0]

    def tiles(self, image: Image, channels: int, outline: Outline | None) -> Iterator[Tile]:
        """Row by row, without those that hold no data or miss the outline."""
        size, strips = self.size, self._strips(image, channels)
        held: list[tuple[int, View]] = []  # Strips, each with its first row.
        reached = 0
        for row, y in enumerate(self.down.starts.tolist()):
            held = [(top, strip) for top, strip in held if top + len(strip.pixels) > y]
            while reached < min(y + size, self.down.length):
                held.append((reached, next(strips)))
                reached += len(held[-1][1].pixels)
            for column in self._wanted(row, outline).tolist():
                x = self.across.starts[column]
                view = _joined(
                    [
                        (strip, np.s_[max(0, y - top) : y + size - top, x : x + size])
                        for top, strip in held
                    ]
                )
                if view.valid is None or view.valid[:, : self.across.length].any():
                    yield Tile(column, row, view.padded(0, 0, size, size))
