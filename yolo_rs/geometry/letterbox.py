"""Where an image, or the tiles of a scene, lie on the network's square input."""

import math
from typing import Any, NamedTuple

import numpy as np

from yolo_rs.geometry import Array, along
from yolo_rs.geometry.upright import clipped

PAD_VALUE = 127


def tile_starts(length: int, tile: int, overlap: float) -> Array:
    """The fewest evenly spaced tiles that cover a length and share at least `overlap` of each."""
    count = 1 + math.ceil(max(0, length - tile) / max(1, int(tile * (1 - overlap))))
    return np.linspace(0, max(0, length - tile), count).round().astype(int)


def _larger(a: Any, b: Any) -> Any:
    return (a + b + abs(a - b)) // 2


class Letterbox(NamedTuple):
    """Where an image lies in the network's square input.

    This is plain arithmetic, so that it serves integers and the tensors of an export alike.
    """

    source_width: Any
    source_height: Any
    width: Any
    height: Any
    left: Any
    top: Any

    @classmethod
    def fit(cls, width: Any, height: Any, size: int) -> "Letterbox":
        """The longer side fills the input, and the image is centred."""
        longest = _larger(width, height)
        inner_width = _larger((width * size + longest // 2) // longest, 1)
        inner_height = _larger((height * size + longest // 2) // longest, 1)
        left, top = (size - inner_width) // 2, (size - inner_height) // 2
        return cls(width, height, inner_width, inner_height, left, top)

    @classmethod
    def at_scale(cls, width: Any, height: Any, size: int, scale: Array) -> "Letterbox":
        """The image lies in the top left corner, as on a tile. `scale` is across and down."""
        across, down = (round(float(gain) * 2**20) for gain in scale)
        inner_width = _larger((width * across + 2**19) // 2**20, 1)
        inner_height = _larger((height * down + 2**19) // 2**20, 1)
        inner_width, inner_height = (
            s + size - _larger(s, size) for s in (inner_width, inner_height)
        )
        return cls(width, height, inner_width, inner_height, 0 * width, 0 * height)

    @property
    def gain(self) -> list[Any]:
        """Input pixels for one source pixel, for each of a box's numbers."""
        return [self.width / self.source_width, self.height / self.source_height] * 2

    @property
    def offset(self) -> list[Any]:
        return [self.left, self.top] * 2

    @property
    def limit(self) -> list[Any]:
        return [self.source_width, self.source_height] * 2

    def to_input(self, rows: Array) -> Array:
        return (rows * along(rows, self.gain) + along(rows, self.offset)).astype(np.float32)

    def to_source(self, rows: Array) -> Array:
        """Rows in the source image, with their upright boxes clipped to it."""
        moved = (rows - along(rows, self.offset)) / along(rows, self.gain)
        return clipped(moved, (0, 0, self.source_width, self.source_height)).astype(np.float32)
