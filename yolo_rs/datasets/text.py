"""Reads label files, with errors that name the file and the line."""

import json
import math
import mmap
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any
from xml.etree import ElementTree

from yolo_rs.datasets.file_index import Folder
from yolo_rs.datasets.record import Entry, Label, Listing
from yolo_rs.errors import UserError

# Recognition looks at the start of this many files, spread over the data set.
SAMPLE = 200
# A spreadsheet's error, such as #N/A or #REF!, is no comment.
_COMMENT = re.compile(r"#(?!N/A\b|[A-Z/0]+[!?])")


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
        if (line := line.strip().strip("\ufeff\x1a")) and not _COMMENT.match(line):
            yield number, line


def numbers(words: Sequence[str]) -> list[float]:
    try:
        values = [float(word) for word in words]
        if all(map(math.isfinite, values)):
            return values
    except ValueError:
        pass
    raise BadLine(f"expected numbers with decimal points, found {' '.join(words)[:80]!r}")


def read_json(path: str) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise UserError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    except RecursionError:
        raise UserError(f"{path} is nested too deeply to hold labels.") from None


def read_xml(path: str) -> ElementTree.Element | None:
    """The root element, or None if the file is empty."""
    with open(path, "rb", buffering=0) as file:
        content = file.read()
    if b"<!ENTITY" in content:
        raise UserError(f"{path} declares XML entities, which labels never need: remove them.")
    try:
        return ElementTree.fromstring(content.lstrip()) if content.strip() else None
    except (ElementTree.ParseError, ValueError, LookupError) as error:
        raise UserError(f"{path} is not well-formed UTF-8 XML: {error}.") from None


def holds(path: str, *keys: bytes) -> bool:
    """Whether all these bytes stand in a file. It is not parsed, and may be of any size."""
    if not os.path.getsize(path):
        return False
    with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return all(content.find(key) >= 0 for key in keys)


def is_true(value: object) -> bool:
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def are_scores(values: Iterable[object]) -> bool:
    """Whether a detector wrote these. Labelling tools leave a score empty, or make it 1."""
    return any(isinstance(v, int | float) and math.isfinite(v) and v not in (0, 1) for v in values)


def starts_like(path: str, fits: Callable[[str], object]) -> bool:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return any(fits(line.strip()) for line in file.read(2048).splitlines()[:8])


def spread(files: list[str]) -> list[str]:
    return files[:: len(files) // SAMPLE + 1]


def label_files(folder: Folder) -> list[str]:
    # Ultralytics keeps DOTA's own files beside the converted ones, in `train_original`.
    return folder.without_copies(folder.all_files("txt"), "_original")


def any_starts_like(folder: Folder, fits: Callable[[str], object]) -> bool:
    return any(starts_like(file, fits) for file in spread(label_files(folder)))


def read_listings(
    folder: Folder,
    fits: Callable[[str], object],
    parse: Callable[[str, str], Label | None],
    relative: bool = False,
    has_score: Callable[[str], object] = lambda _: False,
) -> list[Listing]:
    """Reads a layout with one text file for each image and one line for each object.

    Returns the labels, and then the files whose lines have scores. A text file that has no image
    and does not look like labels is a stray, and is left alone.
    """
    read: tuple[dict[str, list[Label]], ...] = ({}, {})
    for file in label_files(folder):
        with folder.reading():
            if not (folder.has_image(file) or starts_like(file, fits)):
                continue
            labels, scored = list[Label](), True
            for number, line in lines(file):
                try:
                    labels += filter(None, [parse(line, file)])
                except BadLine as error:
                    raise UserError(f"{file}, line {number}: {error}.") from None
                scored = scored and bool(has_score(line))
            read[scored and bool(labels)][file] = labels
    return [
        Listing(
            [
                Entry(image or file, file, by_file[file], bool(image), relative=relative)
                for file, image in folder.pair(by_file).items()
            ],
            scored=bool(scored),
        )
        for scored, by_file in enumerate(read)
    ]
