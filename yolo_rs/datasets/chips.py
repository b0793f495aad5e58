"""Lays a grid of training chips over a large image. Their pixels are read only when needed."""

import dataclasses
import math
from typing import Any

import numpy as np
import shapely

from yolo_rs.datasets import regions
from yolo_rs.datasets.record import Record, as_objects
from yolo_rs.geometry import Array
from yolo_rs.geometry.letterbox import tile_starts
from yolo_rs.imagery.image import Cutout, Window

# Every object of up to this share of a chip is whole in one.
OVERLAP = 0.35


def _moved(outlines: Array | None, window: Window, gain: Array) -> Array | None:
    if outlines is None:
        return None
    return as_objects([None if o is None else (o - window[:2]) * gain[:2] for o in outlines])


def cut(record: Record, scale: Array, size: int) -> list[Record]:
    """Chips of `size` input pixels, at `scale` across and down. Their boxes are in those pixels."""
    left, top, right, bottom = record.window
    width, height = (math.ceil(size / gain) for gain in scale)
    gain, chips = np.tile([size / width, size / height], 2), []
    for y in top + tile_starts(bottom - top, height, OVERLAP):
        row = record.touching((left, int(y), right, int(y + height)))
        for x in left + tile_starts(right - left, width, OVERLAP):
            window = (int(x), int(y), int(x + width), int(y + height))
            if part := regions.narrow(row, shapely.box(*window)):
                boxes = ((part.boxes - window[:2] * 2) * gain).astype(np.float32)
                cutout = Cutout(record.image, window, regions.outline_of(part))
                # Only scoring needs the areas, and it never sees chips.
                moved: dict[str, Any] = {
                    "boxes": boxes,
                    "outlines": _moved(part.outlines, window, gain),
                    "areas": None,
                }
                if part.corners is not None:
                    moved["corners"] = (part.corners - window[:2]) * gain[:2]
                chips.append(dataclasses.replace(part, size=(size, size), cutout=cutout, **moved))
    return chips
