"""Scenes with GeoJSON, GeoPackage or shapefile labels."""

import math
import os
import re
from typing import TYPE_CHECKING

from yolo_rs import console
from yolo_rs.datasets.folder import Folder, stem
from yolo_rs.datasets.record import NORMAL, Entry, Label, Listing
from yolo_rs.errors import UserError, suggest
from yolo_rs.imagery import photos, sources

if TYPE_CHECKING:
    from yolo_rs.imagery.geography import Georeference
    from yolo_rs.imagery.vectors import Layer

EXTENSIONS = ("geojson", "gpkg", "shp")
CLASS_FIELDS = ("label", "class", "classname", "class_name", "category")
ONE_CLASS = "object"
# The fields of what `detect` writes.
_DETECTED = {"label", "score", "width_m", "height_m"}


def _label_files(folder: Folder) -> list[str]:
    aoi = os.path.realpath(os.path.expanduser(folder.config.aoi))
    return [path for path in folder.files(*EXTENSIONS) if os.path.realpath(path) != aoi]


def fits(folder: Folder) -> bool:
    return bool(_label_files(folder))


def _text(value: object) -> str:
    if isinstance(value, float):  # A field of whole numbers comes as floats if it has a gap.
        return "" if math.isnan(value) else f"{value:.15g}"
    return "" if value is None else str(value).strip()


def _class_names(layer: "Layer", path: str, wanted: str) -> list[str] | None:
    """Nothing if no field names the class."""
    fields = {name.casefold(): name for name in layer.fields}
    if wanted and wanted.casefold() not in fields:
        raise UserError(
            f"{path} has no field {wanted}: give --label_field one of {', '.join(layer.fields)}."
            + suggest(wanted, layer.fields)
        )
    for key in [wanted.casefold()] if wanted else [k for k in CLASS_FIELDS if k in fields]:
        names = [*map(_text, layer.fields[fields[key]].tolist())]
        if all(names):
            return names
        if wanted or any(names):
            raise UserError(
                f"{path}, feature {names.index('') + 1}: its {fields[key]} is empty. Fill it in, "
                "or name another --label_field."
            )
    return None


def _layers(folder: Folder) -> list[tuple[str, "Layer", list[str]]]:
    """Each layer of labels, with its file and its features' classes."""
    from yolo_rs.imagery import vectors

    paths = _label_files(folder)
    for path in paths:
        if len(paths) > 1 and re.fullmatch(r"(.*[_ -])?aoi", stem(path)):
            raise UserError(f"{path} seems to be no labels: give it as --aoi, or move it away.")
    layers = [(path, layer) for path in paths for layer in vectors.read(path)]
    drawn = [(path, layer) for path, layer in layers if not layer.fields.keys() >= _DETECTED]
    for path in {path for path, _ in layers} - {path for path, _ in drawn} if drawn else ():
        folder.notes.add("detections", folder.name(path))
    result = []
    for path, layer in drawn or layers:
        names = _class_names(layer, path, folder.config.label_field)
        result.append((path, layer, names or [ONE_CLASS] * len(layer.shapes)))
    if unnamed := [path for path, _, names in result if set(names) == {ONE_CLASS}]:
        console.say(
            f"No field of {folder.name(unnamed[0])} names a class, so every feature is "
            f"`{ONE_CLASS}`. --label_field names one."
        )
    return result


def _scenes(folder: Folder) -> dict[str, "Georeference"]:
    from yolo_rs.imagery import vectors

    named = folder.index if folder.index and photos.is_image(folder.index) else None
    images, places = [named] if named else folder.images, {}
    for image in images:
        try:
            if (header := sources.raster_header(image)) and header.place:
                places[image] = header.place
        except photos.UnreadableImage as error:
            folder.notes.add("unreadable", f"{folder.name(image)} ({error.reason})")
    if not places:
        if not images:
            raise UserError(f"{folder.root} holds vector labels but no scene: put them together.")
        raise vectors.no_georeference(images[0], "a vector label")
    return places


def read(folder: Folder) -> Listing:
    import shapely

    places, layers, entries = _scenes(folder), _layers(folder), []
    own_images = folder.pair({path: None for path, *_ in layers})
    for path, layer, names in layers:
        # Neighbouring chips overlap, and each may have a file of its own name.
        own, used = own_images[path], set()
        for image in [own] if own in places else places:
            assert image
            rows, shapes = layer.on(places[image])
            if len(rows):
                boxes = shapely.bounds(shapes).tolist()
                labels: list[Label] = [
                    (names[i], x1, y1, x2, y2, NORMAL)
                    for i, (x1, y1, x2, y2) in zip(rows, boxes, strict=True)
                ]
                extent = tuple(shapely.total_bounds(shapes).tolist())
                entries.append(Entry(image, path, labels, extents=(extent,)))
                used.update(rows.tolist())
        if layer.skipped:
            folder.notes["no_geometry"][folder.name(path)] += layer.skipped
        if outside := len(names) - len(used):
            folder.notes["off_scene"][folder.name(path)] += outside
    if not layers:
        raise UserError(f"No vector file in {folder.root} holds a geometry that can be read.")
    if not entries:
        raise UserError(f"No feature of {layers[0][0]} lies on a scene: check the CRS of both.")
    if not any(x1 < x2 and y1 < y2 for e in entries for _, x1, y1, x2, y2, _ in e.labels):
        raise UserError(f"{layers[0][0]} holds only points: draw a polygon round each object.")
    if folder.config.aoi:  # The area says what was labelled, so its bare scenes are background.
        labelled = {entry.image for entry in entries}
        entries += [Entry(image, "", []) for image in places if image not in labelled]
    return Listing(entries)
