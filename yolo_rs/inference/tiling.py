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


class Part(NamedTuple):
    """A rectangle of a grid's tiles."""

    columns: range
    rows: range


class _Axis:
    """A window's width or height, in source pixels and at the model's scale."""

    def __init__(self, start: int, end: int, scale: float, size: int, overlap: float) -> None:
        self.start, self.end = start, end
        self.unit = 2 ** max(6, math.ceil(math.log2(_MIN_STEP / scale)))
        self.gain = round(self.unit * scale) / self.unit
        self.length = max(1, round((end - start) * self.gain))
        self.starts = tile_starts(self.length, size, overlap)

    def cells(self, wanted: int, tiles: range, size: int) -> list[tuple[int, int, int, int]]:
        """Those under these tiles, as start and end in the source and at the model's scale."""
        step, scaled_unit = self.unit * max(1, wanted // self.unit), self.unit * self.gain
        low = self.start + self.unit * int(self.starts[tiles[0]] // scaled_unit)
        high = self.start + self.unit * math.ceil((self.starts[tiles[-1]] + size) / scaled_unit)
        high, cells = min(high, self.end), []
        for first in range(low, high, step):
            last = min(first + step, high)
            scaled = round((first - self.start) * self.gain)
            if (end := max(1, round((last - self.start) * self.gain))) > scaled:
                cells.append((first, last, scaled, end))
        return cells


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

    @property
    def whole(self) -> Part:
        return Part(range(len(self.across.starts)), range(len(self.down.starts)))

    def corner(self, tile: Tile) -> tuple[int, int]:
        return self.across.starts[tile.column], self.down.starts[tile.row]

    def frames(self, columns: Array, rows: Array) -> Array:
        """The boxes of these tiles."""
        x, y = self.across.starts[columns], self.down.starts[rows]
        return np.stack([x, y, x + self.size, y + self.size], axis=-1)

    def to_source(self, boxes: Array) -> Array:
        x, y = self.across, self.down
        moved = boxes / along(boxes, (x.gain, y.gain)) + along(boxes, (x.start, y.start))
        return clipped(moved, (0, 0, x.end, y.end)).astype(np.float32)

    def _strips(self, image: Image, channels: int, part: Part) -> Iterator[tuple[int, int, View]]:
        """A part from top to bottom at the model's scale, each strip with its left and top."""
        rows = min(max(image.block_height, 256), 1024, int(512 / self.down.gain))
        for top, bottom, y1, y2 in self.down.cells(rows, part.rows, self.size):
            cells = self.across.cells(CELL_PIXELS // (bottom - top), part.columns, self.size)
            x0, width = cells[0][2], max(cells[-1][3] - cells[0][2], self.size)
            pixels, valid = np.full((y2 - y1, width, channels), PAD_VALUE, np.uint8), None
            for left, right, x1, x2 in cells:
                view = image.read((left, top, right, bottom), x2 - x1, y2 - y1)
                pixels[:, x1 - x0 : x2 - x0] = view.pixels
                if view.valid is not None:
                    valid = np.ones(pixels.shape[:2], bool) if valid is None else valid
                    valid[:, x1 - x0 : x2 - x0] = view.valid
            yield x0, y1, View(pixels, valid)

    def wanted(self, columns: range, row: int, outline: Outline | None) -> list[int]:
        """Those of these tiles that touch the outline."""
        if outline is None:
            return [*columns]
        from yolo_rs.imagery import outlines

        frames = self.to_source(self.frames(np.array(columns), np.full(len(columns), row)))
        return np.array(columns)[outlines.shares_inside(outline, frames) > 0].tolist()

    def tiles(
        self, image: Image, channels: int, outline: Outline | None, part: Part | None = None
    ) -> Iterator[Tile]:
        """Row by row, without those that hold no data or miss the outline."""
        size, part = self.size, part or self.whole
        strips, held, reached = (
            self._strips(image, channels, part),
            list[tuple[int, int, View]](),
            0,
        )
        for row in part.rows:
            y = int(self.down.starts[row])
            while reached < min(y + size, self.down.length):
                held.append(next(strips))
                reached = held[-1][1] + len(held[-1][2].pixels)
            held = [(left, top, strip) for left, top, strip in held if top + len(strip.pixels) > y]
            for column in self.wanted(part.columns, row, outline):
                x = self.across.starts[column] - held[0][0]
                view = _joined(
                    [
                        (strip, np.s_[max(0, y - top) : y + size - top, x : x + size])
                        for _, top, strip in held
                    ]
                )
                if view.valid is None or view.valid[:, : self.across.length].any():
                    yield Tile(column, row, view.padded(0, 0, size, size))
