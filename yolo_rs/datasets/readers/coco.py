"""COCO JSON: one file, or one for each split."""

import json
import mmap
import os
from typing import Any

from yolo_rs.datasets import text
from yolo_rs.datasets.folder import Folder, split_in, stem
from yolo_rs.datasets.record import CROWD, NORMAL, Entry, Listing
from yolo_rs.errors import UserError


def _is_coco(path: str) -> bool:
    if not os.path.getsize(path):
        return False
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(content.find(key) >= 0 for key in (b'"images"', b'"annotations"', b'"bbox"'))


def fits(folder: Folder) -> bool:
    return any(map(_is_coco, folder.all_files("json")))


def read_json(path: str) -> Any:
    try:
        return json.loads(text.read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply to be COCO JSON.") from None


def corners(bbox: Any) -> tuple[float, float, float, float]:
    x, y, width, height = text.numbers([str(value) for value in bbox])
    return x, y, x + width, y + height


def _read_file(folder: Folder, path: str, listing: Listing) -> None:
    content, where = read_json(path), "the top level"
    split = split_in(stem(path)) or folder.split_of(path) or ""
    try:
        names = {str(item["id"]): str(item["name"]) for item in content["categories"]}
        if any(item["name"] in ("", None) for item in content["categories"]):
            raise ValueError("a category has no name")
        entries: dict[str, Entry] = {}
        for number, item in enumerate(content["images"], 1):
            where = f"image {number}"
            if str(item["id"]) in entries:
                raise ValueError(f"the id {item['id']} is used twice")
            image = folder.find_image(item["file_name"], path)
            size = (float(item["width"]), float(item["height"])) if item.get("width") else None
            called = image or os.path.join(os.path.dirname(path), item["file_name"])
            entries[str(item["id"])] = Entry(called, path, [], bool(image), size)
        for number, item in enumerate(content["annotations"], 1):
            where = f"annotation {number}"
            kind = CROWD if int(item.get("iscrowd") or 0) else NORMAL
            label = (names[str(item["category_id"])], *corners(item["bbox"]), kind)
            entries[str(item["image_id"])].labels.append(label)
    except KeyError as error:
        raise UserError(f"{path}, {where}: the key or id {error} is missing.") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path}, {where}: not COCO's form ({error}).") from None
    listing.entries += entries.values()
    listing.classes += names.values()
    listing.ids |= {("category", key): name for key, name in names.items()}
    listing.ids |= {(split, key): folder.name(entry.image) for key, entry in entries.items()}
    if split:
        listing.splits.setdefault(split, []).extend(entry.image for entry in entries.values())


def read(folder: Folder) -> Listing:
    listing = Listing([])
    for path in folder.files("json"):
        if path == folder.index or _is_coco(path):
            _read_file(folder, path, listing)
    return listing
