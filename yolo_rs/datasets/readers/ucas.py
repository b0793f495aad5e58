"""UCAS-AOD: four corners, an angle, then x, y, width and height. The folder is the class."""

import os

from yolo_rs.datasets import text
from yolo_rs.datasets.folder import Folder
from yolo_rs.datasets.record import NORMAL, Label, Listing


def _looks_right(line: str) -> bool:
    try:
        values = text.numbers(line.split())
    except text.BadLine:
        return False
    # A YOLO polygon of six points has 13 numbers too, but they are shares of the image.
    return len(values) == 13 and max(values[1:]) > 2


def fits(folder: Folder) -> bool:
    return text.any_starts_like(folder, _looks_right)


def _parse(line: str, file: str) -> Label:
    values = text.numbers(line.split())
    if len(values) != 13:
        raise text.BadLine(f"expected UCAS-AOD's 13 numbers, found {len(values)}")
    x, y, width, height = values[9:]
    return os.path.basename(os.path.dirname(file)).lower(), x, y, x + width, y + height, NORMAL


def read(folder: Folder) -> Listing:
    return Listing(text.read_entries(folder, _looks_right, _parse))
