"""Counts objects by polygon and class, with their density over the ground that was seen."""

from typing import NamedTuple

import numpy as np
import shapely
from rasterio.crs import CRS

from yolo_rs.errors import UserError
from yolo_rs.geometry import Array
from yolo_rs.imagery import geography, outlines, vectors
from yolo_rs.inference.detections import Detections

SQUARE_METRES_IN_HECTARE = 10_000
_OURS = ("label", "date", "count", "per_hectare", "hectares_seen", "fid", "geom")


class Observed(NamedTuple):
    """One scene's part of the map."""

    name: str
    path: str  # Absolute, or an address without its token.
    date: str
    found: Detections
    seen: shapely.Geometry  # In the scene's pixels.

    def footprint(self, crs: CRS | str) -> shapely.Geometry:
        georef = self.found.georef
        assert georef
        outline = (
            self.seen if georef.crs == crs else shapely.segmentize(self.seen, max(georef.size) / 32)
        )
        return outlines.polygonal(shapely.transform(outline, lambda xy: georef.to_ground(xy, crs)))


def read(path: str) -> vectors.Layer:
    layers = [
        layer for layer in vectors.read_flag("zones", path) if shapely.area(layer.shapes).any()
    ]
    if len(layers) != 1:
        named = f" ({', '.join(layer.name for layer in layers)})" * bool(layers)
        raise UserError(f"--zones={path} has {len(layers)} layers of polygons{named}: give it one.")
    return layers[0]


def shapes_in(zones: vectors.Layer, crs: CRS | str) -> Array:
    if zones.crs == crs:
        return outlines.polygonal(zones.shapes)
    moved = shapely.transform(
        vectors.densified(zones.shapes), lambda xy: geography.reproject(xy, zones.crs, crs)
    )
    return outlines.polygonal(moved)


def _tally(shapes: Array, scenes: list[Observed], crs: CRS) -> tuple[Array, Array]:
    """Counts, [zones, classes], and the hectares seen of each zone. `crs` is of equal area."""
    tree = shapely.STRtree(shapes)
    shapely.prepare(shapes)
    counts = np.zeros((len(shapes), len(scenes[0].found.names)), int)
    for found in (scene.found for scene in scenes if len(scene.found)):
        assert found.georef
        points = found.georef.to_ground(found.points.astype(float), crs)
        rows, zones = tree.query(shapely.points(points))
        inside = shapely.intersects_xy(shapes[zones], points[rows])
        np.add.at(counts, (zones[inside], found.classes[rows[inside]]), 1)
    footprints = shapely.STRtree([scene.footprint(crs) for scene in scenes])
    seen = [
        (shapely.union_all(footprints.geometries[footprints.query(z)]) & z).area for z in shapes
    ]
    return counts, np.array(seen) / SQUARE_METRES_IN_HECTARE


def count(
    zones: vectors.Layer, scenes: list[Observed], by_date: bool
) -> tuple[Array, dict[str, Array]]:
    """For each zone, class and perhaps date: the zone's index, and the fields.

    Where nothing of a zone was seen, its count is masked, since 0 would say that it is empty.
    """
    georef = scenes[0].found.georef
    assert georef
    x, y = georef.lonlat_bounds.centroid.coords[0]
    crs = CRS.from_dict(proj="laea", lon_0=x, lat_0=y, datum="WGS84")
    shapes, names = shapes_in(zones, crs), scenes[0].found.names
    dates = sorted({scene.date for scene in scenes}) if by_date else [""]
    tallies = [
        _tally(shapes, [s for s in scenes if s.date == date or not by_date], crs) for date in dates
    ]
    counts, hectares = (np.stack(values, axis=1) for values in zip(*tallies, strict=True))
    zone, date, label = np.indices(counts.shape).reshape(3, -1)
    counts, hectares = counts.ravel(), hectares[zone, date]
    unseen = (hectares < 1e-4) & (counts == 0)
    fields = {
        "zone_" * (k.lower() in _OURS) + k: values[zone] for k, values in zones.fields.items()
    }
    fields |= {"date": np.array(dates, object)[date]} if by_date else {}
    return zone, fields | {
        "label": np.array(names, object)[label],
        "count": np.ma.masked_array(counts, unseen),
        "per_hectare": np.ma.masked_array((counts / np.maximum(hectares, 1e-4)).round(6), unseen),
        "hectares_seen": hectares.round(4),
    }
