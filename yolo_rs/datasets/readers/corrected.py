"""A map that `detect` wrote and someone has corrected. Its footprints say where its scenes are."""

import json
import os

import numpy as np

from yolo_rs import addresses
from yolo_rs.datasets import spreadsheet
from yolo_rs.datasets.file_index import Folder
from yolo_rs.datasets.readers.scene_index import as_text
from yolo_rs.datasets.record import Entry, Label, Listing
from yolo_rs.errors import UserError
from yolo_rs.geometry import oriented
from yolo_rs.imagery import geography, sources, vectors
from yolo_rs.imagery.vectors import AreaOfInterest, Layer


def is_map(layers: list[Layer]) -> bool:
    fields = {layer.name: layer.fields.keys() for layer in layers}
    return vectors.DETECTIONS in fields and {"path", "classes"} <= {
        *fields.get(vectors.FOOTPRINTS, ())
    }


def _texts(layer: Layer, field: str) -> list[str]:
    return [*map(as_text, layer.fields.get(field, np.full(len(layer.shapes), "")).tolist())]


def _scenes(folder: Folder, path: str, footprints: Layer) -> list[str]:
    """Where they were when the map was written, or else wherever their names are beside it."""
    written = _texts(footprints, "path")
    found = folder.find_images((name for name in written if not addresses.is_address(name)), path)
    if missing := [name for name in written if not found.get(name)]:
        raise UserError(
            f"{path} is a map of {missing[0]}, which is not there: put it beside the map."
        )
    return [os.path.abspath(found[name] or "") for name in written]


def _as_mapped(label: Label, layer: Layer) -> Label:
    """An object that was drawn in by hand takes the shape of those that the model drew."""
    if label.is_point:
        return label
    return label._replace(
        outline=oriented.around(label.points) if "bearing" in layer.fields else None
    )


def read(folder: Folder, path: str, layers: list[Layer]) -> Listing:
    """The map holds an object once, so it labels every scene of its date that it lies on."""
    by_name = {layer.name: layer for layer in layers}
    features, footprints = by_name[vectors.DETECTIONS], by_name[vectors.FOOTPRINTS]
    names, dates = _texts(features, folder.config.label_field or "label"), _texts(features, "date")
    try:
        listing = Listing(
            [], searched=tuple(map(str, json.loads(_texts(footprints, "classes")[0])))
        )
    except (ValueError, TypeError, IndexError):
        raise UserError(f"The layer footprints of {path} has been changed: restore it.") from None
    folder.images = _scenes(folder, path, footprints)
    for image, date in zip(folder.images, _texts(footprints, "date"), strict=True):
        if not ((header := sources.raster_header(image)) and header.georef):
            raise geography.missing(image, "a vector label")
        labels = [
            _as_mapped(label, features)
            for row, shape in zip(*features.on(header.georef), strict=True)
            if dates[row] in ("", date)
            for label in spreadsheet.labels_of(shape, names[row])
        ]
        listing.entries.append(Entry(image, path, labels))
    if not folder.config.aoi:
        reviewed = by_name.get(vectors.REVIEWED)
        if not (reviewed and len(reviewed.shapes)):
            folder.notes.add("unreviewed", folder.name(path))
            reviewed = footprints
        listing.area = AreaOfInterest([reviewed], f"the layer {reviewed.name} of {path}")
    return listing
