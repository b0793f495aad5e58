"""EXIF orientation: how the stored pixels of a photograph are turned to show it upright."""

from typing import NamedTuple

import numpy as np

from yolo_rs.geometry import Array


class Turn(NamedTuple):
    """First rows become columns, if at all. Then the result is mirrored."""

    transposed: bool
    mirrored_across: bool
    mirrored_down: bool

    def upright_pixels(self, pixels: Array) -> Array:
        pixels = pixels.swapaxes(0, 1) if self.transposed else pixels
        down, across = (-1 if flag else 1 for flag in (self.mirrored_down, self.mirrored_across))
        return np.ascontiguousarray(pixels[::down, ::across])

    def upright_points(self, points: Array, upright_size: tuple[int, int]) -> Array:
        """[..., 2] in the stored image to the same in the upright one."""
        points = points[..., ::-1] if self.transposed else points
        return np.where(self[1:], np.subtract(upright_size, points), points)


TURNS = {
    1: Turn(False, False, False),
    2: Turn(False, True, False),
    3: Turn(False, True, True),
    4: Turn(False, False, True),
    5: Turn(True, False, False),
    6: Turn(True, True, False),
    7: Turn(True, True, True),
    8: Turn(True, False, True),
}
