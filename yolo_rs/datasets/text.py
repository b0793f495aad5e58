"""Reads label text, with errors that name the file and the line."""

import math
from collections.abc import Callable, Iterator, Sequence

from yolo_rs.datasets.folder import Folder
from yolo_rs.datasets.record import Entry, Label
from yolo_rs.errors import UserError

# Recognition looks at the start of this many files, spread over the data set.
SAMPLE = 200


class BadLine(ValueError):
    """Says what is wrong with a line. The caller knows which line it is."""


def read_text(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            text = file.read()
        if "\0" not in text:
            return text
    except UnicodeDecodeError:
        pass
    raise UserError(f"{path} is not UTF-8 text: save it again as UTF-8.")


def lines(path: str) -> Iterator[tuple[int, str]]:
    """The lines that hold anything but a comment, with their numbers."""
    for number, line in enumerate(read_text(path).split("\n"), 1):
        # Files joined by `cat` or `copy` hold byte-order marks and DOS's end-of-file mark.
        if (line := line.strip().strip("\ufeff\x1a")) and not line.startswith("#"):
            yield number, line


def numbers(words: Sequence[str]) -> list[float]:
    try:
        values = [float(word) for word in words]
        if all(map(math.isfinite, values)):
            return values
    except ValueError:
        pass
    raise BadLine(f"expected numbers with decimal points, found {' '.join(words)[:80]!r}")


def enclosing(points: Sequence[float]) -> tuple[float, float, float, float]:
    """The upright box round the points x1, y1, x2, y2, ..."""
    return min(points[::2]), min(points[1::2]), max(points[::2]), max(points[1::2])


def starts_like(path: str, fits: Callable[[str], object]) -> bool:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return any(fits(line.strip()) for line in file.read(2048).splitlines()[:8])


def any_starts_like(folder: Folder, fits: Callable[[str], object]) -> bool:
    files = folder.all_files("txt")
    return any(starts_like(file, fits) for file in files[:: len(files) // SAMPLE + 1])


def read_entries(
    folder: Folder,
    fits: Callable[[str], object],
    parse: Callable[[str, str], Label | None],
    relative: bool = False,
) -> list[Entry]:
    """Reads a layout with one text file for each image and one line for each object.

    A text file that has no image and does not look like labels is a stray, and is left alone.
    """
    files = [f for f in folder.all_files("txt") if folder.has_image(f) or starts_like(f, fits)]
    entries = []
    for file, image in folder.pair(files).items():
        labels = []
        for number, line in lines(file):
            try:
                if label := parse(line, file):
                    labels.append(label)
            except BadLine as error:
                raise UserError(f"{file}, line {number}: {error}.") from None
        entries.append(Entry(image or file, file, labels, bool(image), relative=relative))
    return entries
