"""Which pixels and which ground have trained a model, and which it was validated on.

A run stores this in split.json, and hands it on to its exports and to the runs that start from it.
Every split and every score is checked against it.
"""

import json
import re
from pathlib import Path
from typing import Any, NamedTuple

from yolo_rs import files, runs
from yolo_rs.datasets.record import Record

# A block of an image is named for its window. So was its digest, up to format version 2.
_BLOCK = re.compile(r"(.+)#(\d+),(\d+),(\d+),(\d+)")
_WHOLE = ""


class Coverage(NamedTuple):
    """Images, or parts of them. Shapes are well-known text, so photographs need no Shapely."""

    parts: dict[str, list[str]]  # For each image's digest: shapes in its pixels, or `_WHOLE`.
    ground: list[str]  # The same in WGS 84, for the images that are georeferenced.

    @classmethod
    def of(cls, records: list[Record]) -> "Coverage":
        coverage = cls({}, [])
        for record in records:
            part = record.cutout.outline.wkt if record.cutout else _WHOLE
            coverage.parts.setdefault(record.digest, []).append(part)
            if record.georef:
                coverage.ground.append(record.ground.wkt)
        return coverage

    def joined(self, other: "Coverage") -> "Coverage":
        digests = self.parts | other.parts
        parts = {
            d: [*dict.fromkeys(self.parts.get(d, []) + other.parts.get(d, []))] for d in digests
        }
        return Coverage(parts, [*dict.fromkeys(self.ground + other.ground)])

    def holds_whole(self, record: Record) -> bool:
        return _WHOLE in self.parts.get(record.digest, ())

    def outside(self, records: list[Record]) -> list[Record]:
        """What is left of these records without this. One that loses nothing is not copied."""
        records = [record for record in records if not self.holds_whole(record)]
        if not any(r.digest in self.parts or (r.georef and self.ground) for r in records):
            return records
        from yolo_rs.datasets import spatial_split  # Shapely and GDAL take a while to load.

        return spatial_split.without(records, self.parts, self.ground)

    def inside(self, records: list[Record]) -> list[Record]:
        """What of these records is in this, as the very same images."""
        found = []
        for record in records:
            if self.holds_whole(record):
                found.append(record)
            elif record.digest in self.parts:
                from yolo_rs.datasets import spatial_split

                found += spatial_split.pieces(record, self.parts[record.digest])
        return found


class History(NamedTuple):
    images: dict[str, dict[str, str]]  # For train and val: each image's name and digest.
    trained: Coverage  # With what trained the models that this one started from.
    held_out: Coverage


NONE = History({"train": {}, "val": {}}, Coverage({}, []), Coverage({}, []))


def whole_name(name: str) -> str:
    """The name or digest of the image that a block is from."""
    return match[1] if (match := _BLOCK.fullmatch(name)) else name


def after(train: list[Record], val: list[Record], earlier: History | None) -> History:
    """The history of a run that trains on this split, starting from a model with `earlier`."""
    sides = {"train": train, "val": val}
    images = {side: {whole_name(r.name): r.digest for r in part} for side, part in sides.items()}
    return History(images, (earlier or NONE).trained.joined(Coverage.of(train)), Coverage.of(val))


def joined(histories: list[History]) -> History:
    """What trained any of several models, and what validated any."""
    sides = NONE[1:]
    for history in histories:
        sides = sides[0].joined(history.trained), sides[1].joined(history.held_out)
    return History(NONE.images, *sides)


def write(history: History, path: Path) -> None:
    coverages = {"trained": history.trained._asdict(), "held_out": history.held_out._asdict()}
    files.write_json(path, history.images | coverages)


def write_for_export(history: History, path: Path) -> None:
    """Only digests and pixels: an export is handed on, and should not tell of names or places."""
    write(History(NONE.images, *(part._replace(ground=[]) for part in history[1:])), path)


def _from_version_2(stored: dict[str, Any]) -> History:
    """It lists only digests. Those of validation blocks end in their window."""
    held_out = Coverage({}, [])
    for digest in stored["val"].values():
        part = _WHOLE
        if block := _BLOCK.fullmatch(digest):
            part = "POLYGON (({0} {1}, {2} {1}, {2} {3}, {0} {3}, {0} {1}))".format(
                *block.groups()[1:]
            )
        held_out.parts.setdefault(whole_name(digest), []).append(part)
    trained = Coverage({digest: [_WHOLE] for digest in stored["train"].values()}, [])
    for digest in trained.parts.keys() & held_out.parts.keys():
        if _WHOLE not in held_out.parts[digest]:
            from yolo_rs.datasets import spatial_split

            trained.parts[digest] = [spatial_split.all_but(held_out.parts[digest])]
    images = {
        side: {whole_name(name): whole_name(digest) for name, digest in stored[side].items()}
        for side in NONE.images
    }
    return History(images, trained, held_out)


def read(path: Path) -> History | None:
    if not path.is_file():
        return None
    try:
        stored = json.loads(path.read_bytes())
        if "trained" not in stored:
            return _from_version_2(stored)
        images = {side: dict(stored[side]) for side in NONE.images}
        parts = (stored[name] for name in ("trained", "held_out"))
        return History(images, *(Coverage(dict(p["parts"]), list(p["ground"])) for p in parts))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise runs.damaged(path, error) from None


def of_model(folder: Path) -> History | None:
    """Of a run or an export. An export that is still in its run has that run's."""
    around = folder.resolve().parent.parent
    candidates = [folder / runs.SPLIT_FILE, folder / runs.EXPORT_SPLIT_FILE]
    if folder.resolve().parent == runs.Run(around).export and runs.is_run(around):
        candidates.insert(0, around / runs.SPLIT_FILE)
    return next(filter(None, map(read, candidates)), None)
