"""Reads any tool's detections, as CSV or COCO JSON, and lines them up with a data set."""

import collections
import functools
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from yolo_rs import console
from yolo_rs.datasets import Dataset, Record, spreadsheet
from yolo_rs.datasets.folder import stem
from yolo_rs.datasets.readers import coco
from yolo_rs.datasets.record import class_indices
from yolo_rs.errors import UserError
from yolo_rs.imagery.photos import is_image
from yolo_rs.inference.detections import Detections

# Image, label, score and box, as the file has them.
_Row: TypeAlias = tuple[str, str, float, tuple[float, float, float, float]]


def _csv_rows(path: Path) -> Iterator[_Row]:
    for row in spreadsheet.read_rows(str(path)):
        if row.box:
            if row.score is None or "label" not in row.cells:
                raise UserError(f"{path} needs a score and a label column: add the missing one.")
            yield row.cells["image"], row.cells["label"], row.score, row.box


def _coco_rows(path: Path, dataset: Dataset, split: str) -> Iterator[_Row]:
    """A whole COCO file names its images and classes. A bare list of results uses the data's."""
    content, number = coco.read_json(str(path)), 0
    try:
        if isinstance(content, dict):
            images = {str(item["id"]): item["file_name"] for item in content["images"]}
            names = {str(item["id"]): item["name"] for item in content["categories"]}
            content = content["annotations"]
        else:
            parts = (split, "", "test") if split == "val" else (split, "")
            part = next((p for p in parts if any(p == key[0] for key in dataset.ids)), None)
            images = {i: name for (kind, i), name in dataset.ids.items() if kind == part}
            names = {i: name for (kind, i), name in dataset.ids.items() if kind == "category"}
        for number, item in enumerate(content, 1):  # noqa: B007  (the error below names it)
            image, label = str(item["image_id"]), str(item["category_id"])
            if not math.isfinite(score := float(item["score"])):
                raise ValueError("the score is not a number")
            image = str(item.get("file_name") or images.get(image, image))
            yield image, str(names[label]) if names else label, score, coco.corners(item["bbox"])
    except KeyError as error:
        raise UserError(f"{path}, detection {number}: the key or id {error} is missing.") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path}, detection {number}: not COCO's form ({error}).") from None


def _class_numbers(path: Path, labels: tuple[str, ...], classes: tuple[str, ...]) -> dict[str, int]:
    places = class_indices(labels, classes)
    if labels and max(places) < 0 and all(label.isdecimal() for label in labels):
        numbers = [int(label) for label in labels]
        starts = [s for s in (0, 1) if s <= min(numbers) and max(numbers) < len(classes) + s]
        if len(starts) != 1:
            raise UserError(
                f"{path} has class numbers, and it is not clear which of the data's "
                f"{len(classes)} classes they mean: write names in their place."
            )
        places = [number - starts[0] for number in numbers]
    unknown = [label for label, place in zip(labels, places, strict=True) if place < 0]
    if unknown and len(unknown) == len(labels):
        raise UserError(
            f"The classes in {path} ({', '.join(unknown[:10])}) share no name with the data's "
            f"({', '.join(classes)}): rename them."
        )
    if unknown:
        console.say(f"Not scored, as the data lacks them: {', '.join(unknown)}.")
    return dict(zip(labels, places, strict=True))


def _image_finder(path: Path, dataset: Dataset, scored: Any) -> Callable[[str], Record | None]:
    """Finds a record by the end of its path. Tools write the number 7 for 007.jpg, too."""

    def key(name: str) -> str:
        name = name.replace("\\", "/").rpartition("/")[2]
        name = stem(name) if is_image(name) or name.endswith(".xml") else name.casefold()
        return name.lstrip("0") if name.isdecimal() else name

    by_key = collections.defaultdict(list)
    for record in dataset.records:
        by_key[key(record.name)].append(record)

    @functools.cache
    def find(written: str) -> Record | None:
        parts = written.replace("\\", "/").casefold().split("/")[::-1]

        def rank(record: Record) -> tuple[int, bool, bool]:
            ours = record.name.casefold().split("/")[::-1]
            shared = [a == b for a, b in zip(ours[1:], parts[1:], strict=False)]
            return [*shared, False].index(False), ours[0] == parts[0], record in scored

        ranked = sorted(by_key[key(written)], key=rank, reverse=True)
        if len(ranked) > 1 and rank(ranked[0]) == rank(ranked[1]):
            raise UserError(
                f"{written} in {path} fits both {ranked[0].name} and {ranked[1].name}: "
                "write its folder too."
            )
        return ranked[0] if ranked else None

    return find


def read(path: Path, dataset: Dataset, records: list[Record], split: str) -> list[Detections]:
    """The detections for each of `records`, with the data set's class numbers."""
    is_json = path.suffix.lower() == ".json"
    rows = list(_coco_rows(path, dataset, split) if is_json else _csv_rows(path))
    if rows and max(max(row[3]) for row in rows) <= 1.5:
        raise UserError(f"The boxes in {path} are shares of the image: write them in pixels.")
    places = _class_numbers(path, tuple({row[1]: None for row in rows}), dataset.classes)
    # A record may be a block of one of the data set's, and is then named for it.
    wholes = {record.image or record.name: record for record in dataset.records}
    by_record: dict[Record, list[tuple[float, ...]]] = {
        wholes[r.image or r.name]: [] for r in records
    }
    find, elsewhere = _image_finder(path, dataset, by_record), []
    for image, label, score, (x1, y1, x2, y2) in rows:
        if (record := find(image)) is None or record not in by_record:
            elsewhere.append(image)
        elif places[label] >= 0:
            box = min(x1, x2), min(y1, y2), max(x1, x2), max(y1, y2)
            by_record[record].append((*box, score, places[label]))
    if elsewhere and len(elsewhere) == len(rows):
        raise UserError(
            f"No image in {path}, such as {elsewhere[0]}, is in the split: see --split."
        )
    if elsewhere:
        console.say(
            f"Left out {len(elsewhere):,} detections on other images, such as {elsewhere[0]}."
        )
    result = []
    for record in records:
        table = np.array(by_record[wholes[record.image or record.name]]).reshape(-1, 6)
        boxes, classes = table[:, :4].astype(np.float32), table[:, 5].astype(int)
        result.append(
            Detections(boxes, table[:, 4], classes, dataset.classes, record.size).within(
                record.cutout
            )
        )
    return result
