"""CVAT's own XML for images: one file for a whole task."""

import os
from xml.etree.ElementTree import Element

from yolo_rs.datasets import text
from yolo_rs.datasets.file_index import Folder
from yolo_rs.datasets.matching import split_in, stem
from yolo_rs.datasets.readers import shapes
from yolo_rs.datasets.record import DIFFICULT, NORMAL, Entry, Label, Listing
from yolo_rs.errors import UserError


def is_cvat(path: str) -> bool:
    return text.starts_like(path, lambda line: "<annotations" in line)


def fits(folder: Folder) -> bool:
    return any(map(is_cvat, text.spread(folder.all_files("xml"))))


def _labels(shape: Element) -> list[Label]:
    def numbers(*keys: str) -> list[float]:
        return text.numbers([shape.attrib[key] for key in keys])

    name = shape.get("label", "")
    kind = DIFFICULT if text.is_true(shape.findtext("attribute[@name='difficult']")) else NORMAL
    if shape.tag == "box":
        x1, y1, x2, y2 = numbers("xtl", "ytl", "xbr", "ybr")
        label = Label(name, x1, y1, x2, y2, kind)
    elif shape.tag == "mask":
        x, y, width, height = numbers("left", "top", "width", "height")
        label = Label(name, x, y, x + width, y + height, kind)
    elif shape.tag == "ellipse":
        x, y, across, down = numbers("cx", "cy", "rx", "ry")
        label = shapes.ellipse(name, x, y, across, down, kind)
    else:
        points = text.numbers(shape.attrib["points"].replace(";", ",").split(","))
        label = Label.around(name, points, kind)
    if shape.tag == "points":  # Each is an object of its own.
        return [Label.around(name, point, kind) for point in label.points]
    return [label.turned(text.numbers([shape.get("rotation", "0")])[0])]


def _read_file(folder: Folder, path: str, root: Element) -> Listing:
    if root.find("track") is not None:
        raise UserError(f"{path} holds tracks in a video: export it as `CVAT for images`.")
    images = root.findall("image")
    classes = [name.text for name in root.iterfind("meta/*/labels/label/name") if name.text]
    listing, file_split = Listing([], classes), split_in(stem(path)) or folder.split_of(path)
    # A project's export keeps each subset's images in a folder of that name.
    names = [f"{image.get('subset', '')}/{image.get('name', '')}".lstrip("/") for image in images]
    found = folder.find_images(names, path)
    for name, image in zip(names, images, strict=True):
        try:
            drawn = (shape for shape in image if shape.tag not in ("tag", "skeleton"))
            groups = ((shape.get("group_id", "0"), shape) for shape in drawn)
            # Boxes in one group are related objects. Outlines in one are parts of an object.
            labels = shapes.joined(
                (None if group == "0" or shape.tag in ("box", "points") else group, label)
                for group, shape in groups
                for label in _labels(shape)
            )
            width, height = text.numbers([image.get("width", "0"), image.get("height", "0")])
        except (KeyError, ValueError) as error:
            raise UserError(f"{path}, image {name}: not CVAT's form ({error}).") from None
        called = found[name] or os.path.join(os.path.dirname(path), name)
        size = (width, height) if width else None
        listing.entries.append(Entry(called, path, labels, bool(found[name]), size))
        if split := split_in(image.get("subset", "")) or file_split:
            listing.splits.setdefault(split, []).append(called)
    return listing


def read(folder: Folder) -> list[Listing]:
    listings = []
    for path in filter(is_cvat, folder.files("xml")):
        with folder.reading():
            if (root := text.read_xml(path)) is not None:
                listings.append(_read_file(folder, path, root))
    return listings
