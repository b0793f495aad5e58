"""Detections as map features, in GeoPackage or GeoJSON."""

import errno
import io
from pathlib import Path

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS

from yolo_rs import console, receipts
from yolo_rs.errors import UserError
from yolo_rs.geometry import upright
from yolo_rs.imagery import geography
from yolo_rs.imagery.geography import Georeference
from yolo_rs.inference import features
from yolo_rs.inference.outputs import Results


def _can_hold(crs: CRS, georef: Georeference) -> bool:
    """Far from its own zone a projection fails, or no longer leads back to the same pixel."""
    corners = upright.corners(np.array([[0, 0, *georef.size]]))
    try:
        return bool(
            np.abs(georef.to_pixels(georef.to_ground(corners, crs), crs) - corners).max() < 0.1
        )
    except UserError:
        return False


def _common_crs(georefs: list[Georeference], path: Path) -> CRS | str:
    if not georefs:
        return geography.WGS84
    first = georefs[0].crs
    others = [georef for georef in georefs if georef.crs != first]
    if not all(_can_hold(first, georef) for georef in others):
        console.say(f"The scenes lie too far apart for one projection. {path} is in WGS 84.")
        return geography.WGS84
    if others:
        console.say(f"The scenes' CRSs differ. {path} is in that of the first.")
    return first


def write(results: Results, shape: str, path: Path) -> None:
    """GeoJSON is in WGS 84, as RFC 7946 asks. A GeoPackage is in the first scene's CRS."""
    is_json = path.suffix.lower() == ".geojson"
    scenes = [(image, found, found.georef) for image, found in results if found.georef]
    crs = geography.WGS84 if is_json else _common_crs([georef for *_, georef in scenes], path)
    measures = features.MEASURES[shape]
    rings = [np.zeros((0, 4, 2))]
    rows = [[np.zeros(0, kind) for kind in (object, float, *[float] * len(measures), object)]]
    for image, found, georef in scenes:
        if len(found):
            rings.append(georef.to_ground(found.corners, crs))
            labels, scores = found.labels.astype(object), found.scores.astype(float).round(5)
            name = np.full(len(found), image.encode(errors="replace").decode(), object)
            rows.append([labels, scores, *features.measure(found.corners, shape, georef).T, name])
    shapes = features.geometries(np.concatenate(rings), shape)
    # GDAL writes into memory, since on a disk it can miss that the last bytes found no room.
    content = io.BytesIO()
    try:
        pyogrio.raw.write(
            content,
            shapely.to_wkb(shapes),
            [*map(np.concatenate, zip(*rows, strict=True))],
            ["label", "score", *measures, "image"],
            layer=path.stem.encode(errors="replace").decode() if is_json else "detections",
            driver="GeoJSON" if is_json else "GPKG",
            geometry_type="Point" if shape == "point" else "Polygon",
            crs=CRS.from_user_input(crs).to_wkt(),
            layer_options={"RFC7946": "YES", "COORDINATE_PRECISION": "8"} if is_json else None,
        )
    except (DataSourceError, DataLayerError) as error:
        raise OSError(errno.EIO, str(error), str(path)) from None
    with receipts.writing(path) as file:
        file.write(content.getbuffer())
