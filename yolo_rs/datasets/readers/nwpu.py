"""NWPU VHR-10: `(x1,y1),(x2,y2),class` on each line of a file in `ground truth`."""

import re

from yolo_rs.datasets import text
from yolo_rs.datasets.file_index import Folder
from yolo_rs.datasets.record import Label, Listing

CLASSES = [
    "airplane", "ship", "storage tank", "baseball diamond", "tennis court",
    "basketball court", "ground track field", "harbor", "bridge", "vehicle",
]  # fmt: skip
_LINE = re.compile(r"\(([^,()]+),([^,()]+)\)\s*,\s*\(([^,()]+),([^,()]+)\)\s*,([^,()]+)")


def _looks_right(line: str) -> bool:
    # NWPU's readme shows the form of a line in letters.
    return bool(_LINE.fullmatch(line)) and line[-1].isdigit()


def fits(folder: Folder) -> bool:
    return text.any_starts_like(folder, _looks_right)


def _parse(line: str, _: str) -> Label:
    if not (match := _LINE.fullmatch(line)):
        raise text.BadLine(f"expected (x1,y1),(x2,y2),class, found {line[:80]!r}")
    x1, y1, x2, y2, number = text.numbers(match.groups())
    if number not in range(1, len(CLASSES) + 1):
        raise text.BadLine(f"class {number:g} is not one of NWPU's 1 to {len(CLASSES)}")
    return Label(CLASSES[int(number) - 1], x1, y1, x2, y2)


def read(folder: Folder) -> list[Listing]:
    return [Listing(text.read_listings(folder, _looks_right, _parse)[0].entries, CLASSES)]
