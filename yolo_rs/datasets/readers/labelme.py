"""LabelMe JSON, one file for each image. AnyLabeling writes it too."""

import math
from typing import Any

from yolo_rs.datasets import text
from yolo_rs.datasets.file_index import Folder
from yolo_rs.datasets.readers import shapes
from yolo_rs.datasets.record import DIFFICULT, NORMAL, Entry, Label, Listing
from yolo_rs.errors import UserError


def is_labelme(path: str) -> bool:
    return text.holds(path, b'"shapes"', b'"imagePath"')


def fits(folder: Folder) -> bool:
    return any(map(is_labelme, text.spread(folder.all_files("json"))))


def _label(shape: dict[str, Any]) -> Label:
    name, form = str(shape["label"] or ""), shape.get("shape_type")
    difficult = shape.get("difficult") or (shape.get("flags") or {}).get("difficult")
    label = Label.around(name, shape["points"], DIFFICULT if difficult else NORMAL)
    if form == "circle":  # Its centre, and a point on it.
        centre, edge = label.points.tolist()
        radius = math.dist(centre, edge)
        return shapes.ellipse(name, centre[0], centre[1], radius, radius, label.kind)
    return label._replace(outline=None) if form in ("rectangle", "mask") else label


def _read_file(folder: Folder, path: str, image: str | None) -> Entry:
    content, where = text.read_json(path), "the top level"
    try:
        if not image and not folder.has_image(path):  # The file has been renamed.
            (image,) = folder.find_images([content["imagePath"]], path).values()
        parts = []
        for number, shape in enumerate(content["shapes"], 1):
            where = f"shape {number}"
            parts.append((shape.get("group_id"), _label(shape)))
        width, height = content.get("imageWidth"), content.get("imageHeight")
        size = (float(width), float(height)) if width and height else None
        return Entry(image or path, path, shapes.joined(parts), bool(image), size)
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path}, {where}: not LabelMe's form ({error}).") from None


def read(folder: Folder) -> list[Listing]:
    # AnyLabeling keeps a model's score on the shapes that a person has checked, so these files
    # are labels whether they have scores or not.
    files, entries = [*filter(is_labelme, folder.files("json"))], []
    for path, image in folder.pair(files).items():
        with folder.reading():
            entries.append(_read_file(folder, path, image))
    return [Listing(entries)]
