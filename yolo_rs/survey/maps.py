"""The layers of a survey's map, and the CRS that they are in."""

import collections
import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import rasterio
import shapely
from rasterio.crs import CRS

from yolo_rs import addresses, console
from yolo_rs.datasets import spreadsheet
from yolo_rs.errors import UserError
from yolo_rs.geometry import Array, upright
from yolo_rs.imagery import drawing, geography, map_files, styles, vectors
from yolo_rs.imagery.geography import Georeference
from yolo_rs.imagery.map_files import MapLayer
from yolo_rs.inference import features
from yolo_rs.survey import zones
from yolo_rs.survey.zones import Observed


def _can_hold(crs: CRS, georef: Georeference) -> bool:
    """Far from its own zone a projection fails, or no longer leads back to the same pixel."""
    corners = upright.corners(np.array([[0, 0, *georef.size]]))
    try:
        return bool(
            np.abs(georef.to_pixels(georef.to_ground(corners, crs), crs) - corners).max() < 0.1
        )
    except UserError:
        return False


def common_crs(georefs: list[Georeference], path: Path) -> CRS:
    """That of most scenes, if it can hold the others. GeoJSON is in WGS 84, as RFC 7946 asks."""
    if map_files.is_geojson(path):
        return CRS.from_user_input(geography.WGS84)
    crs = collections.Counter(georef.crs for georef in georefs).most_common(1)[0][0]
    others = [georef for georef in georefs if georef.crs != crs]
    if not all(_can_hold(crs, georef) for georef in others):
        console.say(f"The scenes lie too far apart for one projection. {path} is in WGS 84.")
        return CRS.from_user_input(geography.WGS84)
    if others:
        console.say(f"The scenes' CRSs differ. {path} is in the commonest, {crs.to_string()[:40]}.")
    return crs


def given_crs(text: str, georefs: list[Georeference], path: Path) -> CRS:
    if not (code := text.upper().removeprefix("EPSG:")).isdecimal():
        raise UserError(f"--crs={text} is no EPSG code: write it as --crs=EPSG:32633.")
    try:
        with rasterio.Env():
            crs = CRS.from_epsg(int(code))
    except (ValueError, OverflowError):
        raise UserError(f"--crs={text} is not known: look the code up, as QGIS lists it.") from None
    if map_files.is_geojson(path) and crs != CRS.from_user_input(geography.WGS84):
        raise UserError("GeoJSON is always in WGS 84: leave out --crs, or write a .gpkg file.")
    if not (crs.is_geographic or crs.is_projected) or not all(_can_hold(crs, g) for g in georefs):
        raise UserError(f"--crs={text} does not reach all these scenes: leave it out.")
    return crs


def _texts(scenes: list[Observed], counts: list[int] | int) -> dict[str, Array]:
    columns = {"image": [map_files.as_text(scene.name) for scene in scenes]}
    if any(scene.date for scene in scenes):
        columns["date"] = [scene.date for scene in scenes]
    return {name: np.array(values, object).repeat(counts) for name, values in columns.items()}


def _detections(scenes: list[Observed], crs: CRS) -> MapLayer:
    everything = [scene.found for scene in scenes]
    shape, names, shapes, measures = everything[0].shape, everything[0].names, [], []
    for found in everything:
        assert found.georef
        ground = found.georef.to_ground(found.corners.astype(float), crs)
        shapes.append(shapely.to_wkb(features.geometries(ground, shape)))
        measures.append(features.measure(found.corners, shape, found.georef))
    fields = {
        "label": np.array(names, object)[np.concatenate([found.classes for found in everything])],
        "score": np.concatenate([found.scores for found in everything]).astype(float).round(5),
        **dict(zip(features.MEASURES[shape], np.concatenate(measures).T, strict=True)),
        **_texts(scenes, [*map(len, everything)]),
    }
    kind = "Point" if shape == "point" else "Polygon"
    style = styles.by_field("label", names, drawing.COLOURS, kind)
    return MapLayer(vectors.DETECTIONS, kind, np.concatenate(shapes), fields, style)


def _layers(scenes: list[Observed], path: Path, crs: CRS) -> Iterator[MapLayer]:
    yield _detections(scenes, crs)
    # By these paths, a corrected map finds its scenes wherever both are moved together.
    paths = [
        s.path if addresses.is_address(s.path) else os.path.relpath(s.path, path.parent)
        for s in scenes
    ]
    fields = _texts(scenes, 1) | {"path": np.array([*map(map_files.as_text, paths)], object)}
    searched = json.dumps(scenes[0].found.names, ensure_ascii=False)
    fields["classes"] = np.full(len(scenes), searched, object)
    footprints = shapely.to_wkb([scene.footprint(crs) for scene in scenes])
    yield MapLayer(vectors.FOOTPRINTS, "MultiPolygon", footprints, fields, styles.plain("#ffffff"))
    yield MapLayer(
        vectors.REVIEWED, "MultiPolygon", np.zeros(0, object), {}, styles.plain("#2ee6a8")
    )


def counts_file(output: Path) -> Path | None:
    """Where the counts by zone go, unless they are a layer of the output."""
    return None if output.suffix.lower() == ".gpkg" else output.with_suffix(".counts.csv")


def write(
    scenes: list[Observed], path: Path, crs: CRS, areas: vectors.Layer | None, by_date: bool
) -> None:
    """With `areas`, also the counts in each of them."""

    def layers() -> Iterator[MapLayer]:
        yield from _layers(scenes, path, crs)
        if areas:
            shapes = shapely.to_wkb(zones.shapes_in(areas, crs))[rows]
            yield MapLayer(vectors.COUNTS, "MultiPolygon", shapes, fields, styles.plain("#ff8c1a"))

    if areas:
        rows, fields = zones.count(areas, scenes, by_date)
    map_files.write(path, layers(), crs)
    if areas and (beside := counts_file(path)):
        spreadsheet.write(
            beside, [[*fields], *zip(*(v.tolist() for v in fields.values()), strict=True)]
        )
