"""Scenes with labels as map features: GeoJSON, GeoPackage, shapefile, or CSV with WKT."""

import collections
import os
from typing import TYPE_CHECKING

import numpy as np

from yolo_rs.datasets import spreadsheet, text
from yolo_rs.datasets.file_index import Folder
from yolo_rs.datasets.readers import table
from yolo_rs.datasets.record import DIFFICULT, NORMAL, ONE_CLASS, Entry, Listing
from yolo_rs.errors import UserError, suggest

if TYPE_CHECKING:
    from yolo_rs.datasets.readers.scene_index import Scenes
    from yolo_rs.imagery.vectors import Layer

CLASS_FIELDS = ("label", "class", "classname", "class_name", "category")
# So many images of at most this side, each with its own label file, were cut to be labelled whole.
MANY_TILES, MAX_TILE = 10, 1024


def is_vector_file(folder: Folder, path: str) -> bool:
    extension = path.rpartition(".")[2].lower()
    if extension == "json":
        return text.holds(path, b'"FeatureCollection"', b'"features"')
    if extension in ("csv", "tsv"):
        return table.holds_map_features(folder, path)
    return extension in ("geojson", "gpkg", "shp")


def _files(folder: Folder) -> list[str]:
    paths = folder.files("geojson", "gpkg", "shp", "json", "csv", "tsv")
    return [path for path in paths if is_vector_file(folder, path)]


def fits(folder: Folder) -> bool:
    return bool(_files(folder))


def _read_layers(path: str) -> list["Layer"]:
    from yolo_rs.imagery import vectors

    if not path.lower().endswith((".csv", ".tsv")):
        return vectors.read(path)
    rows = spreadsheet.read_rows(path)
    fields = {
        k: np.array([r.cells[k] for r in rows], object) for k in (rows[0].cells if rows else ())
    }
    fields["score"] = np.array([row.score for row in rows], object)
    shapes = [spreadsheet.shape_in(row.cells.get("wkt", "")) for row in rows]
    return [vectors.Layer.of(shapes, fields, name=os.path.basename(path).rpartition(".")[0])]


def _field(layer: "Layer", *names: str) -> list[object] | None:
    """The values of the first of these fields that has any."""
    from yolo_rs.datasets.readers.scene_index import as_text

    fields = {name.casefold(): values.tolist() for name, values in layer.fields.items()}
    present = (fields[name.casefold()] for name in names if name.casefold() in fields)
    return next((values for values in present if any(map(as_text, values))), None)


def _class_names(layer: "Layer", path: str, wanted: str, by_layer: bool) -> list[str]:
    from yolo_rs.datasets.readers.scene_index import as_text

    if values := _field(layer, *([wanted] if wanted else CLASS_FIELDS)):
        return [*map(as_text, values)]
    if wanted and not by_layer:
        raise UserError(
            f"{path} has no field {wanted}: give --label_field one of {', '.join(layer.fields)}."
            + suggest(wanted, layer.fields)
        )
    return [layer.name if by_layer else ONE_CLASS] * len(layer.shapes)


def _refuse_hidden_area(layers: list[tuple[str, "Layer"]]) -> None:
    """A few huge polygons round all other features may be the labelled area, or real objects."""
    import shapely

    for path, layer in sorted(layers, key=lambda item: len(item[1].shapes))[:8]:
        others = [o.shapes for _, o in layers if o is not layer and o.crs == layer.crs]
        if not others or _field(layer, *CLASS_FIELDS):
            continue
        shapes = np.concatenate(others)
        huge = np.median(shapely.area(layer.shapes)) > 100 * np.median(shapely.area(shapes)) > 0
        held = shapely.STRtree(shapely.centroid(shapes)).query(layer.shapes, "intersects")[1]
        if huge and len({*held.tolist()}) > 0.9 * len(shapes):
            raise UserError(
                f"The layer {layer.name} of {path} surrounds all the other features. If it is the "
                "labelled area, name it aoi or give it as --aoi. If it holds objects, give it a "
                "field `label`."
            )


def _listing(
    folder: Folder, scenes: "Scenes", path: str, layer: "Layer", own: str | None, by_layer: bool
) -> Listing:
    names = _class_names(layer, path, folder.config.label_field, by_layer)
    if {*names} == {ONE_CLASS}:
        folder.notes.add("no_class_field", folder.name(path))
    flags = _field(layer, "difficult") or [False] * len(names)
    kinds = [DIFFICULT if text.is_true(flag) else NORMAL for flag in flags]
    scored = text.are_scores(_field(layer, "score") or ())
    listing, used, in_parts = Listing([], scored=scored), set[int](), set[int]()
    for image, rows, shapes in scenes.lay(layer, path, own):
        labels = []
        for row, shape in zip(rows.tolist(), shapes, strict=True):
            labels += (parts := spreadsheet.labels_of(shape, names[row], kinds[row]))
            in_parts.update([row] * (len(parts) > 1))
        if labels:
            listing.entries.append(Entry(image, path, labels))
        used.update(rows.tolist())
    counts = {
        "no_geometry": layer.skipped,
        "parts": len(in_parts),
        "off_scene": len(names) - len(used),
    }
    for kind, count in counts.items():
        if count:
            folder.notes[kind][folder.name(path)] += count
    return listing


def read(folder: Folder) -> list[Listing]:
    # Shapely and GDAL take a while to load.
    from yolo_rs.datasets.readers import corrected
    from yolo_rs.datasets.readers.scene_index import Scenes
    from yolo_rs.imagery.vectors import WITHOUT_OBJECTS, AreaOfInterest

    aoi, by_file = os.path.realpath(os.path.expanduser(folder.config.aoi)), {}
    for path in _files(folder):
        with folder.reading():
            by_file[path] = _read_layers(path)
    others = [path for path in by_file if os.path.realpath(path) != aoi] or [*by_file]
    if len(others) == 1 and corrected.is_map(by_file[others[0]]):
        return [corrected.read(folder, others[0], by_file[others[0]])]
    scenes = Scenes(folder)
    labels, areas, empty = list[tuple[str, "Layer"]](), list[tuple[str, "Layer"]](), list[str]()
    for path, layers in by_file.items():
        if corrected.is_map(layers):
            layers = [layer for layer in layers if layer.name not in WITHOUT_OBJECTS]
        is_aoi = os.path.realpath(path) == aoi and not any(layer.is_area for layer in layers)
        for layer in layers:
            if len(layer.shapes):
                is_area = is_aoi or (layer.is_area and not _field(layer, *CLASS_FIELDS))
                (areas if is_area else labels).append((path, layer))
        if not any(len(layer.shapes) or layer.skipped for layer in layers):
            empty.append(path)
    folder.raise_errors()
    if not (labels or folder.config.aoi):  # Such as ships_in_aoi.gpkg, all alone.
        labels, areas = areas, []
    if not labels:
        raise UserError(f"No vector file in {folder.root} holds a label that can be read.")
    _refuse_hidden_area(labels)

    own_images = folder.pair([*{path: None for path, _ in labels}, *empty])
    layer_counts = collections.Counter(path for path, _ in labels)
    for path, layer in labels:
        scenes.note_dates(layer, path)
    listings = []
    for path, layer in labels:
        with folder.reading():
            listings.append(
                _listing(folder, scenes, path, layer, own_images[path], layer_counts[path] > 1)
            )
    folder.raise_errors()
    if not (entries := [entry for listing in listings for entry in listing.entries]):
        raise UserError(f"No feature of {labels[0][0]} lies on a scene: check the CRS of both.")

    # An empty file says that the scene of its name is empty.
    rest = Listing(
        [Entry(i, path, []) for path in empty if (i := own_images[path]) in scenes.georefs]
    )
    tiles = {own_images[path] for path, _ in labels}
    rest.whole = len(tiles) >= MANY_TILES and all(
        tile and tile in scenes.georefs and max(scenes.georefs[tile].size) <= MAX_TILE
        for tile in tiles
    )
    if folder.config.aoi:
        rest.area = AreaOfInterest.read(folder.config.aoi)
    elif areas:
        rest.area = AreaOfInterest([layer for _, layer in areas], areas[0][0])
    if rest.area:  # It says what was labelled, so a scene there that no feature touches is empty.
        touched = {entry.image for entry in (*entries, *rest.entries)} | scenes.under_features
        rest.entries += [Entry(image, "", []) for image in scenes.georefs if image not in touched]
    return [*listings, rest]
