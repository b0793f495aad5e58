"""Between an image's pixels and the ground."""

import dataclasses
import functools

import numpy as np
import rasterio.warp
from rasterio import Affine
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS

from yolo_rs.boxes import Array
from yolo_rs.errors import UserError

WGS84 = "EPSG:4326"
_EARTH_CENTRED = "EPSG:4978"


def reproject(points: Array, source: CRS | str, target: CRS | str) -> Array:
    """[..., 2], with east or longitude first. Earth-centred points gain a third number."""
    if not points.size or CRS.from_user_input(source) == CRS.from_user_input(target):
        return points
    x, y = points.reshape(-1, 2).T
    heights = np.zeros_like(x) if target is _EARTH_CENTRED else None
    try:
        moved = np.array(rasterio.warp.transform(source, target, x, y, heights)).T
    except CPLE_BaseError as error:
        raise UserError(
            f"Coordinates such as {x[0]:g}, {y[0]:g} do not go from {str(source)[:40]} to "
            f"{str(target)[:40]} ({error}): correct the file's CRS."
        ) from None
    return moved.reshape(*points.shape[:-1], -1)


def corners(boxes: Array) -> Array:
    """[n, 4] to [n, 4, 2], from the top left corner clockwise."""
    return np.asarray(boxes, float)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]


def _apply(transform: Affine, points: Array) -> Array:
    matrix = np.reshape(transform[:6], (2, 3))
    return points @ matrix[:, :2].T + matrix[:, 2]


@dataclasses.dataclass(frozen=True)
class Georeference:
    crs: CRS
    transform: Affine
    size: tuple[int, int]

    def to_ground(self, points: Array, crs: CRS | str | None = None) -> Array:
        """From pixels to the image's own CRS, or to another."""
        return reproject(_apply(self.transform, points), self.crs, crs or self.crs)

    def to_pixels(self, points: Array, crs: CRS | str | None = None) -> Array:
        return _apply(~self.transform, reproject(points, crs or self.crs, self.crs))

    def footprint(self, crs: CRS | str | None) -> tuple[float, float, float, float]:
        """The bounds of the image in a CRS, from points along its edges."""
        grid = np.stack(np.meshgrid(*[np.linspace(0, 1, 9)] * 2), axis=-1).reshape(-1, 2)
        points = self.to_ground(grid * self.size, crs)
        return *points.min(axis=0), *points.max(axis=0)

    def metres(self, boxes: Array) -> Array:
        """The width and height of each box on the ground, [n, 2]. No projection distorts them."""
        points = self.to_ground(corners(boxes)[:, [0, 1, 3]], _EARTH_CENTRED)
        return np.linalg.norm(points[:, 1:] - points[:, :1], axis=-1)

    @functools.cached_property
    def pixel_size(self) -> Array:
        """The width and height of the middle pixel, in metres."""
        x, y = np.divide(self.size, 2)
        return self.metres(np.array([[x, y, x + 1, y + 1]]))[0]

    @property
    def resolution(self) -> float:
        """The side of a square of that pixel's area."""
        return float(np.sqrt(self.pixel_size.prod()))
