"""Detections as map features, in GeoPackage or GeoJSON."""

import errno
from pathlib import Path

import numpy as np
import pyogrio
import shapely
from pyogrio.errors import DataLayerError, DataSourceError

from yolo_rs import console, files
from yolo_rs.errors import UserError
from yolo_rs.imagery import geography, photos, sources, vectors
from yolo_rs.inference.outputs import Results

FIELDS = ["label", "score", "width_m", "height_m", "image"]


def check(path: Path, images: list[str]) -> None:
    """Before the long work: every image is on the map, and nobody's layers would be lost."""
    for image in images:
        try:
            header = sources.raster_header(image)
        except photos.UnreadableImage:
            continue  # It is named when its turn comes.
        if not (header and header.place):
            raise vectors.no_georeference(image, path.suffix, ", or write pixels to a .csv file")
    if path.exists() and path.stat().st_size:
        try:
            layers = pyogrio.list_layers(path)
            found = pyogrio.read_info(path, layer=0)
            ours = len(layers) == 1 and (not found["features"] or [*found["fields"]] == FIELDS)
        except (DataSourceError, DataLayerError):
            ours = False
        if not ours:
            raise UserError(f"--output={path} holds other data than detections: name a new file.")


def write(results: Results, path: Path) -> None:
    """GeoJSON is in WGS 84, as RFC 7946 asks. A GeoPackage is in the first scene's CRS."""
    is_json = path.suffix.lower() == ".geojson"
    crs, rings, others = None, [np.zeros((0, 4, 2))], False
    rows = [[np.zeros(0, kind) for kind in (object, float, float, float, object)]]
    for image, found in results:
        assert found.place
        crs = crs or found.place.crs
        others |= found.place.crs != crs
        if len(found):
            target = geography.WGS84 if is_json else crs
            rings.append(found.place.to_ground(geography.corners(found.boxes), target))
            labels, scores = found.labels.astype(object), found.scores.astype(float).round(5)
            name = np.full(len(found), image.encode(errors="replace").decode(), object)
            rows.append([labels, scores, *found.place.metres(found.boxes).round(2).T, name])
    if others and not is_json:
        console.say(f"The scenes' CRSs differ. {path} is in that of the first.")
    shapes = shapely.orient_polygons(shapely.polygons(np.concatenate(rings)))
    with files.atomically(path) as partial:
        try:
            pyogrio.raw.write(
                str(partial.absolute()),
                shapely.to_wkb(shapes),
                [*map(np.concatenate, zip(*rows, strict=True))],
                FIELDS,
                layer=path.stem if is_json else "detections",
                driver="GeoJSON" if is_json else "GPKG",
                geometry_type="Polygon",
                crs=geography.WGS84 if is_json or not crs else crs.to_wkt(),
                layer_options={"RFC7946": "YES", "COORDINATE_PRECISION": "8"} if is_json else None,
            )
        except (DataSourceError, DataLayerError) as error:
            raise OSError(errno.EIO, str(error), str(path)) from None
