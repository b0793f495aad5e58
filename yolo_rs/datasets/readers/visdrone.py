"""VisDrone: `x,y,width,height,score,class,truncation,occlusion` on each line."""

import re

from yolo_rs.datasets import text
from yolo_rs.datasets.file_index import Folder
from yolo_rs.datasets.record import IGNORED_REGION, Label, Listing

CLASSES = [
    "pedestrian", "people", "bicycle", "car", "van", "truck", "tricycle", "awning-tricycle", "bus",
    "motor",
]  # fmt: skip
_LINE = re.compile(r"([-+.\deE]+ *, *){7}-?\d(\.0*)?,?")


def fits(folder: Folder) -> bool:
    return text.any_starts_like(folder, _LINE.fullmatch)


def _parse(line: str, _: str) -> Label:
    values = text.numbers(line.rstrip(",").split(","))
    if len(values) != 8:
        raise text.BadLine(f"expected VisDrone's 8 numbers, found {len(values)}")
    x, y, width, height, score, number = values[:6]
    if number not in range(len(CLASSES) + 2):
        raise text.BadLine(f"class {number:g} is not one of VisDrone's 0 to {len(CLASSES) + 1}")
    # Class 0 is a region to ignore, and the last is "others". A score of 0 says the same.
    if not (score and 0 < number <= len(CLASSES)):
        return Label("", x, y, x + width, y + height, IGNORED_REGION)
    return Label(CLASSES[int(number) - 1], x, y, x + width, y + height)


def _is_result(line: str) -> bool:
    return float(line.split(",")[6]) < 0  # Results have -1 for truncation and occlusion.


def read(folder: Folder) -> list[Listing]:
    listings = text.read_listings(folder, _LINE.fullmatch, _parse, has_score=_is_result)
    for listing in listings:
        listing.classes = CLASSES
    return listings
