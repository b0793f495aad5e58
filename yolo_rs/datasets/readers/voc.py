"""Pascal VOC XML, which RSOD, DIOR and HRRSD ship too."""

import math
from xml.etree import ElementTree

from yolo_rs.datasets import text
from yolo_rs.datasets.folder import Folder, stem
from yolo_rs.datasets.record import DIFFICULT, NORMAL, Entry, Label, Listing
from yolo_rs.errors import UserError


def _is_voc(path: str) -> bool:
    return text.starts_like(path, lambda line: "<annotation" in line and "<annotations" not in line)


def fits(folder: Folder) -> bool:
    return any(map(_is_voc, folder.all_files("xml")))


def _label(item: ElementTree.Element) -> Label:
    box, name = item.find("bndbox"), item.findtext("name", "").strip()
    if box is None or not name:
        raise ValueError
    get = box.findtext
    x1, y1 = float(get("xmin", "")), float(get("ymin", ""))
    x2, y2 = float(get("xmax", "")), float(get("ymax", ""))
    if not math.isfinite(x1 + y1 + x2 + y2):
        raise ValueError
    flag = item.findtext("difficult")
    difficult = flag and flag != "0" and flag.strip().lower() in ("1", "1.0", "true", "yes")
    return name, x1, y1, x2, y2, DIFFICULT if difficult else NORMAL


def _stated_size(root: ElementTree.Element) -> tuple[float, float] | None:
    if (size := root.find("size")) is None:
        return None
    try:
        width, height = text.numbers((size.findtext("width", ""), size.findtext("height", "")))
    except text.BadLine:
        return 0, 0
    return width, height


def _read_file(path: str, image: str | None) -> Entry | None:
    with open(path, "rb", buffering=0) as file:
        content = file.read()
    if b"<!ENTITY" in content:
        raise UserError(f"{path} declares XML entities, which labels never need: remove them.")
    if not content.strip():
        return Entry(image, path, []) if image else None
    try:
        root = ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        if not image and not _is_voc(path):
            return None
        raise UserError(f"{path} is not well-formed UTF-8 XML: {error}.") from None
    if root.tag != "annotation":
        return None
    labels: list[Label] = []
    try:
        for item in root.findall("object"):
            labels.append(_label(item))
    except ValueError:
        line = b"<object".join(content.split(b"<object")[: len(labels) + 1]).count(b"\n") + 1
        raise UserError(
            f"{path}, line {line}: this <object> needs a <name>, and a <bndbox> with the numbers "
            "<xmin>, <ymin>, <xmax> and <ymax>."
        ) from None
    return Entry(image or path, path, labels, bool(image), _stated_size(root))


def read(folder: Folder) -> Listing:
    files = folder.files("xml")
    # DIOR ships every file a second time, in `Oriented Bounding Boxes`.
    upright = {stem(file) for file in files if "Oriented Bounding" not in file}
    files = [f for f in files if "Oriented Bounding" not in f or stem(f) not in upright]
    # The file's own name pairs it with its image: <filename> is often stale.
    entries = (_read_file(file, image) for file, image in folder.pair(files).items())
    return Listing([entry for entry in entries if entry])
