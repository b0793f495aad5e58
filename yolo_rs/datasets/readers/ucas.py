"""UCAS-AOD: four corners, an angle, then x, y, width and height. The folder is the class."""

import os

import numpy as np

from yolo_rs.datasets import text
from yolo_rs.datasets.file_index import Folder
from yolo_rs.datasets.record import Label, Listing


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
    name = os.path.basename(os.path.dirname(file)).lower()
    return Label(name, x, y, x + width, y + height, outline=np.reshape(values[:8], (4, 2)))


def read(folder: Folder) -> list[Listing]:
    return text.read_listings(folder, _looks_right, _parse)
