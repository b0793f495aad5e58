"""DOTA: four corners, a class and a difficulty."""

import re

from yolo_rs.datasets import text
from yolo_rs.datasets.file_index import Folder
from yolo_rs.datasets.record import DIFFICULT, NORMAL, Label, Listing

_START = re.compile(r"([-+.\de]+\s+){8}[^\W\d]")


def fits(folder: Folder) -> bool:
    return text.any_starts_like(folder, _START.match)


def _parse(line: str, _: str) -> Label | None:
    if line.lower().startswith(("imagesource", "gsd", "acquisition")):
        return None
    words = line.split()
    if len(words) < 9:
        raise text.BadLine(f"expected four corners and a class, found {line[:80]!r}")
    graded = len(words) > 9 and re.fullmatch(r"\d(\.0*)?", words[-1])
    kind = DIFFICULT if graded and float(words.pop()) else NORMAL
    return Label.around(" ".join(words[8:]), text.numbers(words[:8]), kind)


def read(folder: Folder) -> list[Listing]:
    return text.read_listings(folder, _START.match, _parse)
