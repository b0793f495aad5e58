"""Reads GeoJSON, GeoPackage and shapefile features, and lays them on a scene."""

import dataclasses
import functools
import os
import warnings

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS

from yolo_rs.boxes import Array
from yolo_rs.errors import UserError
from yolo_rs.imagery.geography import WGS84, Georeference, corners, reproject
from yolo_rs.imagery.image import Outline


@dataclasses.dataclass
class Layer:
    shapes: Array  # Of Shapely geometries.
    fields: dict[str, Array]
    crs: CRS | None  # Without one, it is taken to be the scene's.
    skipped: int  # Features whose geometry is missing or cannot be read.

    @functools.cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)

    @functools.cached_property
    def lonlat_bounds(self) -> Outline:
        if not self.crs:
            return shapely.box(-360, -90, 360, 90)
        points = reproject(corners(shapely.bounds(self.shapes)), self.crs, WGS84)
        return shapely.multipoints(points.reshape(-1, 2)).envelope

    def on(self, place: Georeference) -> tuple[Array, Array]:
        """The indices of the features that touch a scene, and their shapes in its pixels."""
        # Far from its own zone a projection fails, so distant scenes are never projected.
        if not self.lonlat_bounds.intersects(shapely.box(*place.footprint(WGS84))):
            return np.zeros(0, int), self.shapes[:0]
        rows = np.sort(self._tree.query(shapely.box(*place.footprint(self.crs))))
        shapes = shapely.transform(self.shapes[rows], lambda xy: place.to_pixels(xy, self.crs))
        touches = shapely.intersects(shapely.envelope(shapes), shapely.box(0, 0, *place.size))
        return rows[touches], shapes[touches]


def read(path: str) -> list[Layer]:
    """Each layer that has features, without those that have no geometry."""
    layers = []
    try:
        with warnings.catch_warnings(action="ignore"):  # Of open rings, repeated ids and such.
            for name, kind in pyogrio.list_layers(os.path.abspath(path)):
                if kind is None:
                    continue
                meta, _, wkb, columns = pyogrio.raw.read(os.path.abspath(path), name, force_2d=True)
                shapes = shapely.from_wkb(wkb, on_invalid="fix")
                real = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
                if not np.isfinite(shapely.get_coordinates(shapes)).all():
                    raise UserError(f"{path} has a coordinate that is no number: correct it.")
                if not real.any():
                    continue
                crs = CRS.from_user_input(meta["crs"]) if meta["crs"] else None
                # GeoJSON counts as degrees unless it says otherwise, and is often in metres.
                if crs and crs.is_geographic and np.abs(shapely.total_bounds(shapes)).max() > 360:
                    crs = None
                fields = {k: v[real] for k, v in zip(meta["fields"], columns, strict=True)}
                layers.append(Layer(shapes[real], fields, crs, int((~real).sum())))
    except (DataSourceError, DataLayerError, UnicodeDecodeError) as error:
        cause = str(error).partition("; It might help")[0]
        raise UserError(
            f"{path} cannot be read ({cause}): save it again as GeoPackage or UTF-8 GeoJSON."
        ) from None
    return layers


class AreaOfInterest:
    def __init__(self, path: str) -> None:
        self.path = path = os.path.expanduser(path)
        if not os.path.isfile(path):
            raise UserError(f"--aoi={path} is not a file: name a GeoJSON, GeoPackage or shapefile.")
        self._layers = read(path)
        if not any(shapely.area(shapely.make_valid(layer.shapes)).any() for layer in self._layers):
            raise UserError(f"--aoi={path} holds no polygon: draw the area as one or more.")
        for layer in self._layers:  # A long, straight edge bends in another CRS.
            layer.shapes = shapely.segmentize(
                layer.shapes, shapely.length(layer.shapes) / 64 + 1e-9
            )

    def outline(self, image: str, place: Georeference | None) -> Outline:
        """What of an image lies in the area. It may be empty."""
        if not place:
            raise no_georeference(image, "--aoi")
        shapes = np.concatenate([layer.on(place)[1] for layer in self._layers])
        shapes = shapely.make_valid(shapes, method="structure", keep_collapsed=False)
        return shapely.union_all(shapes[shapely.area(shapes) > 0]) & shapely.box(0, 0, *place.size)


def no_georeference(image: str, needs: str, otherwise: str = "") -> UserError:
    return UserError(
        f"{image} has no georeference (a CRS and a transform), which {needs} needs: give it one "
        f"with gdalwarp or QGIS{otherwise}."
    )
