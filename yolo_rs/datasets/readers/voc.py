"""Pascal VOC XML, as in RSOD, DIOR and HRRSD, and with roLabelImg's or CVAT's turned boxes."""

import math
from pathlib import Path
from xml.etree.ElementTree import Element

from yolo_rs.datasets import text
from yolo_rs.datasets.file_index import Folder
from yolo_rs.datasets.record import DIFFICULT, NORMAL, Entry, Label, Listing
from yolo_rs.errors import UserError

_DIOR_CORNERS = [
    f"{axis}_{corner}"
    for corner in ("left_top", "right_top", "right_bottom", "left_bottom")
    for axis in "xy"
]


def _is_voc(path: str) -> bool:
    return text.starts_like(path, lambda line: "<annotation" in line and "<annotations" not in line)


def fits(folder: Folder) -> bool:
    return any(map(_is_voc, folder.all_files("xml")))


def _oriented(box: Element, name: str, kind: int) -> Label:
    if box.find("cx") is None:
        return Label.around(name, text.numbers([box.findtext(k, "") for k in _DIOR_CORNERS]), kind)
    x, y, w, h, angle = text.numbers([box.findtext(k, "") for k in ("cx", "cy", "w", "h", "angle")])
    return Label(name, x - w / 2, y - h / 2, x + w / 2, y + h / 2, kind).turned(math.degrees(angle))


def _label(item: Element) -> Label:
    box, name, flag = (
        item.find("bndbox"),
        item.findtext("name", "").strip(),
        item.findtext("difficult"),
    )
    kind = DIFFICULT if flag and flag != "0" and text.is_true(flag) else NORMAL
    if (oriented := item.find("robndbox")) is not None and len(oriented):
        return _oriented(oriented, name, kind)
    if box is None:
        raise ValueError
    get = box.findtext
    x1, y1 = float(get("xmin", "")), float(get("ymin", ""))
    x2, y2 = float(get("xmax", "")), float(get("ymax", ""))
    if not math.isfinite(x1 + y1 + x2 + y2):
        raise ValueError
    label = Label(name, x1, y1, x2, y2, kind)
    if (attributes := item.find("attributes")) is not None:
        rotation = attributes.findtext("attribute[name='rotation']/value") or "0"
        return label.turned(text.numbers([rotation])[0])
    return label


def _stated_size(root: Element) -> tuple[float, float] | None:
    if (size := root.find("size")) is None:
        return None
    try:
        width, height = text.numbers((size.findtext("width", ""), size.findtext("height", "")))
    except text.BadLine:
        return 0, 0
    return width, height


def _read_file(folder: Folder, path: str) -> Entry | None:
    """Nothing for XML that holds no labels, such as a scene's metadata."""
    try:
        root = text.read_xml(path)
    except UserError:
        if folder.has_image(path) or _is_voc(path):
            raise
        return None
    if root is None:
        return Entry(path, path, [], False) if folder.has_image(path) else None
    if root.tag != "annotation":
        return None
    labels: list[Label] = []
    try:
        for item in root.findall("object"):
            labels.append(_label(item))
    except ValueError:
        before = Path(path).read_bytes().split(b"<object")[: len(labels) + 1]
        line = sum(part.count(b"\n") for part in before) + 1
        raise UserError(
            f"{path}, line {line}: this <object> needs a <bndbox> with the numbers <xmin>, <ymin>, "
            "<xmax> and <ymax>, or a whole <robndbox>."
        ) from None
    return Entry(path, path, labels, False, _stated_size(root))


def read(folder: Folder) -> list[Listing]:
    entries = {}
    # DIOR ships every file a second time, in `Oriented Bounding Boxes`.
    for path in folder.without_copies(folder.files("xml"), "Oriented Bounding"):
        with folder.reading():
            if entry := _read_file(folder, path):
                entries[path] = entry
    # The file's own name pairs it with its image: <filename> is often stale.
    for path, image in folder.pair(entries).items():
        if image:
            entries[path] = entries[path]._replace(image=image, found=True)
    return [Listing([*entries.values()])]
