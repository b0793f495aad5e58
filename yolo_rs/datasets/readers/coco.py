"""COCO JSON: one file, or one for each split."""

import math
import os
from typing import Any

import numpy as np

from yolo_rs.datasets import text
from yolo_rs.datasets.file_index import Folder
from yolo_rs.datasets.matching import split_in, stem
from yolo_rs.datasets.record import CROWD, DIFFICULT, NORMAL, Entry, Label, Listing
from yolo_rs.errors import UserError


def _is_coco(path: str) -> bool:
    """A split of background images has categories, but no annotation that names one."""
    keys = b'"category_id"', b'"categories"'
    return any(text.holds(path, b'"images"', b'"annotations"', key) for key in keys)


def fits(folder: Folder) -> bool:
    return any(map(_is_coco, folder.all_files("json")))


def corners(bbox: Any) -> tuple[float, float, float, float]:
    if len(bbox) != 4:
        raise ValueError(f"a bbox has {len(bbox)} numbers, and not x, y, width and height")
    x, y, width, height = text.numbers([str(value) for value in bbox])
    return x, y, x + width, y + height


def _around_mask(encoded: dict[str, Any]) -> list[float]:
    """The bbox of a run-length encoded mask."""
    from faster_coco_eval.core import mask

    if isinstance(encoded["counts"], list):
        encoded = mask.frPyObjects(encoded, *encoded["size"])
    return np.ravel(mask.toBbox([encoded])).tolist()


def label_of(item: dict[str, Any], name: str) -> Label:
    """From one annotation or result."""
    kind, drawn = (
        DIFFICULT if text.is_true(item.get("ignore")) else NORMAL,
        item.get("segmentation"),
    )
    kind = CROWD if int(item.get("iscrowd") or 0) else kind
    area = float(item.get("area") or math.nan)
    polygon = None
    if drawn and isinstance(drawn, list):  # An object's parts, or without brackets its only one.
        polygon = Label.around(name, np.hstack(drawn), kind)._replace(area=area)
    if polygon and not item.get("bbox"):
        return polygon
    bbox = item.get("bbox") or (_around_mask(drawn) if drawn else item["bbox"])
    label = Label(name, *corners(bbox), kind, polygon.outline if polygon else None, area)
    attributes = item.get("attributes")
    rotation = attributes.get("rotation") if isinstance(attributes, dict) else None
    return label.turned(text.numbers([str(rotation)])[0]) if rotation and not polygon else label


def _read_file(folder: Folder, path: str) -> Listing:
    content, where = text.read_json(path), "the top level"
    split = split_in(stem(path)) or folder.split_of(path) or ""
    try:
        names = {str(item["id"]): str(item["name"] or "") for item in content["categories"]}
        entries: dict[str, Entry] = {}
        images = folder.find_images((item["file_name"] for item in content["images"]), path)
        for number, item in enumerate(content["images"], 1):
            where = f"image {number}"
            if str(item["id"]) in entries:
                raise ValueError(f"the id {item['id']} is used twice")
            image = images[item["file_name"]]
            size = (float(item["width"]), float(item["height"])) if item.get("width") else None
            called = image or os.path.join(os.path.dirname(path), item["file_name"])
            entries[str(item["id"])] = Entry(called, path, [], bool(image), size)
        for number, item in enumerate(content["annotations"], 1):
            where = f"annotation {number}"
            label = label_of(item, names[str(item["category_id"])])
            entries[str(item["image_id"])].labels.append(label)
    except UserError:
        raise
    except KeyError as error:
        raise UserError(f"{path}, {where}: the key or id {error} is missing.") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path}, {where}: not COCO's form ({error}).") from None
    # Roboflow lists the group of all classes as one more category.
    groups = {
        item.get("supercategory")
        for item in content["categories"]
        if item.get("supercategory") != item["name"]
    }
    groups -= {label.name for entry in entries.values() for label in entry.labels}
    ids = {("category", key): name for key, name in names.items()}
    ids |= {(split, key): folder.name(entry.image) for key, entry in entries.items()}
    return Listing(
        [*entries.values()],
        [name for name in names.values() if name and name not in groups],
        {split: [entry.image for entry in entries.values()]} if split else {},
        ids,
        scored=text.are_scores(item.get("score") for item in content["annotations"]),
    )


def read(folder: Folder) -> list[Listing]:
    listings = []
    for path in folder.files("json"):
        with folder.reading():
            if path == folder.index or _is_coco(path):
                listings.append(_read_file(folder, path))
    return listings
