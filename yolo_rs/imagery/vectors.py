"""Reads GeoJSON, GeoPackage and shapefile features, and lays them on a scene."""

import dataclasses
import functools
import os
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS

from yolo_rs.errors import UserError
from yolo_rs.geometry import Array
from yolo_rs.geometry.upright import corners
from yolo_rs.imagery import gdal_access, gdal_paths
from yolo_rs.imagery.geography import WGS84, Georeference, reproject
from yolo_rs.imagery.image import Outline

# A layer or file of one of these names outlines the ground that was labelled.
_AREA_NAME = re.compile(r"(?i)(.*[_ -])?(aois?|area.of.interest|study.?area|label+ed.?area)")
# The layers of a map that `detect` writes. The user outlines what they have corrected in the last.
DETECTIONS, FOOTPRINTS, COUNTS, REVIEWED = "detections", "footprints", "counts", "reviewed"
WITHOUT_OBJECTS = FOOTPRINTS, COUNTS, REVIEWED


@dataclasses.dataclass
class Layer:
    shapes: Array  # Of Shapely geometries.
    fields: dict[str, Array]
    crs: CRS | None = None  # Without one, it is taken to be the scene's.
    name: str = ""
    skipped: int = 0  # Features whose geometry is missing or cannot be read.

    @classmethod
    def of(
        cls, shapes: Any, fields: dict[str, Array], crs: CRS | None = None, name: str = ""
    ) -> "Layer":
        """Without the features that have no geometry."""
        shapes = np.asarray(shapes, object)
        real = ~(shapely.is_missing(shapes) | shapely.is_empty(shapes))
        if real.any() and (not crs or crs.is_geographic):
            # GeoJSON counts as degrees unless it says otherwise, and is often in metres. A file
            # that says nothing is often in degrees.
            in_degrees = (np.abs(shapely.total_bounds(shapes)) <= [360, 90] * 2).all()
            crs = (crs or CRS.from_user_input(WGS84)) if in_degrees else None
        fields = {key: values[real] for key, values in fields.items()}
        return cls(shapes[real], fields, crs, name, int((~real).sum()))

    @property
    def is_area(self) -> bool:
        return bool(_AREA_NAME.fullmatch(self.name))

    @functools.cached_property
    def _tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.shapes)

    @functools.cached_property
    def bounds(self) -> Outline:
        """In WGS 84, or without a CRS in its own numbers."""
        points = corners(shapely.bounds(self.shapes))
        points = reproject(points, self.crs, WGS84) if self.crs else points
        return shapely.multipoints(points.reshape(-1, 2)).envelope

    def on(self, georef: Georeference) -> tuple[Array, Array]:
        """The indices of the features that touch a scene, and their shapes in its pixels."""
        # Far from its own zone a projection fails, so distant scenes are never projected.
        if self.crs and not self.bounds.intersects(georef.lonlat_bounds):
            return np.zeros(0, int), self.shapes[:0]
        rows = np.sort(self._tree.query(shapely.box(*georef.footprint(self.crs))))
        shapes = shapely.transform(self.shapes[rows], lambda xy: georef.to_pixels(xy, self.crs))
        touches = shapely.intersects(shapely.envelope(shapes), shapely.box(0, 0, *georef.size))
        return rows[touches], shapes[touches]


def read(path: str) -> list[Layer]:
    """Each layer that can have geometry. The only layer of a file is named for the file."""
    gdal_access.require_local_features(path)
    layers, source = [], gdal_paths.plain(path)
    try:
        with warnings.catch_warnings(action="ignore"):  # Of open rings, repeated ids and such.
            names = [name for name, kind in pyogrio.list_layers(source) if kind is not None]
            for name in names:
                meta, _, wkb, columns = pyogrio.raw.read(source, name, force_2d=True)
                shapes = shapely.from_wkb(wkb, on_invalid="fix")
                if not np.isfinite(shapely.get_coordinates(shapes)).all():
                    raise UserError(f"{path} has a coordinate that is no number: correct it.")
                crs = CRS.from_user_input(meta["crs"]) if meta["crs"] else None
                crs = crs if crs and (crs.is_geographic or crs.is_projected) else None
                fields = dict(zip(meta["fields"], columns, strict=True))
                layers.append(Layer.of(shapes, fields, crs, name if names[1:] else Path(path).stem))
    except (DataSourceError, DataLayerError, UnicodeDecodeError) as error:
        cause = str(error).partition("; It might help")[0]
        raise UserError(
            f"{path} cannot be read ({cause}): save it again as GeoPackage or UTF-8 GeoJSON."
        ) from None
    return layers


def read_flag(flag: str, path: str) -> list[Layer]:
    if not os.path.isfile(path := os.path.expanduser(path)):
        raise UserError(f"--{flag}={path} is not a file: name a GeoJSON, GeoPackage or shapefile.")
    return read(path)


def densified(shapes: Array) -> Array:
    """With more points on their edges, since a long, straight edge bends in another CRS."""
    return shapely.segmentize(shapes, shapely.length(shapes) / 64 + 1e-9)


class AreaOfInterest:
    def __init__(self, layers: list[Layer], name: str) -> None:
        self.name = name
        if not any(shapely.area(shapely.make_valid(layer.shapes)).any() for layer in layers):
            raise UserError(f"{name} holds no polygon: draw the area of interest as one or more.")
        self._layers = [
            dataclasses.replace(layer, shapes=densified(layer.shapes))
            for layer in layers
            if len(layer.shapes)
        ]

    @classmethod
    def read(cls, path: str) -> "AreaOfInterest":
        """All the layers of a file, unless some are named as the area."""
        layers = read_flag("aoi", path)
        if any(layer.name == DETECTIONS for layer in layers):  # One of our own maps.
            layers = [x for x in layers if x.name not in (FOOTPRINTS, COUNTS) and len(x.shapes)]
        named = [layer for layer in layers if layer.is_area or layer.name == REVIEWED]
        return cls(named or layers, f"--aoi={path}")

    def outline(self, georef: Georeference) -> Outline:
        """What of an image lies in the area. It may be empty."""
        shapes = np.concatenate([layer.on(georef)[1] for layer in self._layers])
        shapes = shapely.make_valid(shapes, method="structure", keep_collapsed=False)
        return shapely.union_all(shapes[shapely.area(shapes) > 0]) & shapely.box(0, 0, *georef.size)
