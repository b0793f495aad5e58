"""Detections as map features: their shapes, and the fields that measure them on the ground."""

from typing import Any

import numpy as np
import shapely

from yolo_rs.geometry import Array
from yolo_rs.imagery.geography import Georeference
from yolo_rs.inference.detections import Detections

MEASURES = {
    "upright": ("width_m", "height_m"),
    "oriented": ("length_m", "width_m", "bearing"),
    "point": (),
}


def measure(corners: Array, shape: str, georef: Georeference) -> Array:
    """The values of `MEASURES`, [n, fields], from corners in a scene's pixels.

    The bearing is that of the long side, in degrees clockwise from true north, below 180.
    """
    if shape == "point":
        return np.zeros((len(corners), 0))
    edges = georef.edges(corners)
    sides = np.linalg.norm(edges, axis=2)
    if shape == "upright":
        return sides.round(2)
    east, north = edges[np.arange(len(edges)), sides.argmax(axis=1)].T
    bearing = np.degrees(np.arctan2(east, north)).round(1) % 180
    return np.c_[np.sort(sides)[:, ::-1], bearing].round(2)


def geometries(corners: Array, shape: str) -> Array:
    """Shapely's points, or its polygons with their corners counterclockwise."""
    if shape == "point":
        return shapely.points(corners.mean(axis=1))
    return shapely.orient_polygons(shapely.polygons(corners))


def collection(found: Detections) -> dict[str, Any]:
    """As GeoJSON has it, but in the image's own CRS."""
    corners = found.corners.astype(float)
    fields = {"label": found.labels.tolist(), "score": found.scores.tolist()}
    if found.georef:
        measures = measure(corners, found.shape, found.georef).T.tolist()
        fields |= dict(zip(MEASURES[found.shape], measures, strict=True))
        corners = found.georef.to_ground(corners)
    listed = [
        {
            "type": "Feature",
            "geometry": shape.__geo_interface__,
            "properties": dict(zip(fields, values, strict=True)),
        }
        for shape, *values in zip(geometries(corners, found.shape), *fields.values(), strict=True)
    ]
    return {"type": "FeatureCollection", "features": listed}
