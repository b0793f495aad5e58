"""Between an image's pixels and the ground."""

import dataclasses
import functools
from pathlib import Path
from typing import Any

import numpy as np
import rasterio.warp
import shapely
from rasterio import Affine
from rasterio._err import CPLE_BaseError
from rasterio.crs import CRS
from rasterio.errors import CRSError

from yolo_rs.errors import BadFile, UserError
from yolo_rs.geometry import Array
from yolo_rs.geometry.upright import corners

WGS84 = "EPSG:4326"
_EARTH_CENTRED = "EPSG:4978"
_SQUARED_AXIS_RATIO = 0.99330562  # Of the WGS 84 ellipsoid.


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


def missing(image: str, needed_by: str) -> BadFile:
    return BadFile(
        image,
        f"it has no georeference (a CRS and a transform), which {needed_by} needs; give it one "
        "with gdalwarp or QGIS",
    )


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

    @functools.cached_property
    def lonlat_bounds(self) -> Any:
        """The footprint in WGS 84, as a Shapely rectangle."""
        return shapely.box(*self.footprint(WGS84))

    def outline_on_earth(self, outline: Any) -> Any:
        """A Shapely shape in pixels as one in WGS 84. Across the antimeridian it runs past 180."""
        # A long, straight edge bends in another CRS.
        outline = shapely.segmentize(outline, max(self.size) / 8)
        points = self.to_ground(shapely.get_coordinates(outline), WGS84)
        if len(points) and np.ptp(points[:, 0]) > 180:
            points[:, 0] %= 360
        return shapely.make_valid(shapely.set_coordinates(outline, points))

    def edges(self, rectangles: Array) -> Array:
        """Two neighbouring edges of each, in metres east and north: [n, 2 edges, 2].

        No projection distorts them.
        """
        if not len(rectangles):
            return np.zeros((0, 2, 2))
        points = self.to_ground(rectangles[:, [0, 1, 3]].astype(float), _EARTH_CENTRED)
        up = points[:, 0] / (1, 1, _SQUARED_AXIS_RATIO)
        east = np.cross((0, 0, 1), up)
        compass = np.stack([east, np.cross(up, east)], axis=2)
        compass /= np.linalg.norm(compass, axis=1, keepdims=True)
        return (points[:, 1:] - points[:, :1]) @ compass

    @functools.cached_property
    def pixel_size(self) -> Array:
        """The width and height of the middle pixel, in metres."""
        x, y = np.divide(self.size, 2)
        return np.linalg.norm(self.edges(corners(np.array([[x, y, x + 1, y + 1]])))[0], axis=1)

    @property
    def resolution(self) -> float:
        """The side of a square of that pixel's area."""
        return float(np.sqrt(self.pixel_size.prod()))


def _from_control_points(points: list[Any]) -> Affine | None:
    """The affine transform that holds all the points to within a pixel, if there is one."""
    pixels = np.array([(point.col, point.row, 1) for point in points], float).reshape(-1, 3)
    ground = np.array([(point.x, point.y) for point in points], float).reshape(-1, 2)
    matrix, _, rank, _ = np.linalg.lstsq(pixels, ground, rcond=None)
    if rank < 3 or (transform := Affine(*matrix.T.ravel())).is_degenerate:
        return None
    return transform if np.abs(_apply(~transform, ground) - pixels[:, :2]).max() < 1 else None


def _crs_beside(path: str) -> CRS | None:
    """GDAL reads an image's world file, but not the .prj that goes with it."""
    for ending in (".prj", ".PRJ"):
        if (beside := Path(path).with_suffix(ending)).is_file():
            try:
                return CRS.from_wkt(beside.read_text("utf-8-sig", "replace").strip())
            except CRSError:
                return None
    return None


def georeference_of(file: rasterio.DatasetReader, path: str) -> Georeference | None:
    """Where an open raster lies on the Earth, if it says."""
    transform, (points, their_crs) = file.transform, file.gcps
    if transform.is_identity and points:
        transform = _from_control_points(points) or transform
    if transform.is_identity or transform.is_degenerate:
        return None
    crs = file.crs or their_crs or _crs_beside(path)
    if not (crs and (crs.is_geographic or crs.is_projected)):
        return None
    return Georeference(crs, transform, (file.width, file.height))
