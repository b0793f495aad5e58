"""Reads any tool's detections, as CSV, COCO JSON or a map, and lines them up with a data set."""

import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TypeAlias

import numpy as np

from yolo_rs import console
from yolo_rs.datasets import Dataset, Record, spreadsheet, text
from yolo_rs.datasets.history import whole_name
from yolo_rs.datasets.matching import ImageIndex, Reference
from yolo_rs.datasets.readers import coco, vector
from yolo_rs.datasets.record import Label, class_indices, renamed
from yolo_rs.errors import UserError
from yolo_rs.geometry import oriented
from yolo_rs.inference.detections import Detections

Row: TypeAlias = tuple[str, Label, float]  # Image, object and score, as the file has them.
_NAME_KEYS = ("category_name", "class_name", "label", "category")


def _csv_rows(path: Path) -> Iterator[Row]:
    for row in spreadsheet.read_rows(str(path)):
        for label in row.labels:
            if row.score is None or not (row.cells.get("label") and row.cells.get("image")):
                raise UserError(
                    f"{path}, line {row.line}: a detection needs an image, a label and a score."
                )
            yield row.cells["image"], label, row.score


def _coco_rows(path: Path, dataset: Dataset, split: str) -> Iterator[Row]:
    """A whole COCO file names its images and classes. A bare list of results uses the data's."""
    content, number = text.read_json(str(path)), 0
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
            # A name in the result wins over its id, which may be the model's and not the data's.
            label = next((item[key] for key in _NAME_KEYS if isinstance(item.get(key), str)), None)
            image, category = str(item["image_id"]), "" if label else str(item["category_id"])
            if not math.isfinite(score := float(item["score"])):
                raise ValueError("the score is not a number")
            image = str(item.get("file_name") or images.get(image, image))
            label = label or (str(names[category]) if names else category)
            yield image, coco.label_of(item, label), score
    except KeyError as error:
        raise UserError(f"{path}, detection {number}: the key or id {error} is missing.") from None
    except (TypeError, ValueError, AttributeError) as error:
        raise UserError(f"{path}, detection {number}: not COCO's form ({error}).") from None


def _map_rows(path: Path, dataset: Dataset) -> Iterator[Row]:
    """A feature counts on every scene that it lies on, unless it names one of another date."""
    from yolo_rs.datasets.readers.scene_index import as_text  # GDAL takes a while to load.
    from yolo_rs.imagery import vectors

    layers = [layer for layer in vectors.read(str(path)) if len(layer.shapes)]
    layers = [x for x in layers if x.name not in vectors.WITHOUT_OBJECTS]
    for layer in layers:
        fields = {name.casefold(): values.tolist() for name, values in layer.fields.items()}
        labels, scores, dates = (
            next((fields[name] for name in names if name in fields), [""] * len(layer.shapes))
            for names in (vector.CLASS_FIELDS, ("score", "confidence", "conf"), ("date",))
        )
        if not any(map(as_text, scores)) or not all(map(as_text, labels)):
            raise UserError(f"{path}, layer {layer.name}: a detection needs a label and a score.")
        # A feature that was drawn in has no score, and is certain.
        try:
            scores = text.numbers([as_text(score) or "1" for score in scores])
        except text.BadLine as error:
            raise UserError(f"{path}, layer {layer.name}, field score: {error}.") from None
        dates = [re.sub(r"\D", "", as_text(date))[:8] for date in dates]
        placed, known = 0, {*dates} - {""}
        for record in (record for record in dataset.records if record.georef):
            assert record.georef
            own = {date for date in known if date in re.sub(r"[-_/.]", "", record.image)}
            for row, shape in zip(*layer.on(record.georef), strict=True):
                placed += 1
                if not (own and dates[row]) or dates[row] in own:
                    for label in spreadsheet.labels_of(shape, as_text(labels[row])):
                        outline = None if "height_m" in fields else label.outline  # Ours, upright.
                        yield record.name, label._replace(outline=outline), scores[row]
        if not placed:
            raise UserError(f"No feature of {path} lies on a georeferenced image of the data.")


def _class_numbers(path: Path, labels: tuple[str, ...], classes: tuple[str, ...]) -> dict[str, int]:
    indices = class_indices(labels, classes)
    if labels and max(indices) < 0 and all(label.isdecimal() for label in labels):
        numbers = [int(label) for label in labels]
        starts = [s for s in (0, 1) if s <= min(numbers) and max(numbers) < len(classes) + s]
        if len(starts) != 1:
            raise UserError(
                f"{path} has class numbers, and it is not clear which of the data's "
                f"{len(classes)} classes they mean: write names in their place."
            )
        indices = [number - starts[0] for number in numbers]
    unknown = [label for label, index in zip(labels, indices, strict=True) if index < 0]
    if unknown and len(unknown) == len(labels):
        raise UserError(
            f"The classes in {path} ({', '.join(unknown[:10])}) share no name with the data's "
            f"({', '.join(classes)}): give --rename."
        )
    if unknown:
        console.say(f"Not scored, as the data lacks them: {', '.join(unknown)}.")
    return dict(zip(labels, indices, strict=True))


def _find_records(
    path: Path, names: set[str], dataset: Dataset, scored: set[str]
) -> dict[str, str | None]:
    """The name of the record that each name means. Tools write the number 7 for 007.jpg, too."""
    index = ImageIndex(key=lambda name: name.lstrip("0") if name.isdecimal() else name)
    for record in dataset.records:
        index.add(record.name)
    references = {name: Reference(path.name, name.replace("\\", "/")) for name in sorted(names)}
    matches = index.match(references.values(), preferred=scored)
    return {name: matches[reference] for name, reference in references.items()}


def parse(path: Path, dataset: Dataset, split: str) -> list[Row]:
    is_json = path.suffix.lower() == ".json"
    if path.suffix.lower() in (".gpkg", ".geojson", ".shp") or (
        is_json and text.holds(str(path), b'"FeatureCollection"')
    ):
        return list(_map_rows(path, dataset))
    rows = list(_coco_rows(path, dataset, split) if is_json else _csv_rows(path))
    if rows and max(max(label[1:5]) for _, label, _ in rows) <= 1.5:
        raise UserError(f"The boxes in {path} are shares of the image: write them in pixels.")
    return rows


def shape_of(rows: list[Row]) -> str:
    lengths = {0 if label.outline is None else len(label.outline) for _, label, _ in rows}
    return "point" if lengths == {1} else "oriented" if lengths in ({4}, {5}) else "upright"


def _numbers(label: Label, shape: str) -> list[float]:
    (x1, x2), (y1, y2) = sorted(label[1:5:2]), sorted(label[2:5:2])
    if shape == "upright":
        return [x1, y1, x2, y2]
    corners = np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)])
    if shape == "oriented" and label.outline is not None:
        corners = oriented.around(label.outline)
    return oriented.as_rows(corners[None])[0].tolist()


def by_record(
    rows: list[Row], path: Path, dataset: Dataset, records: list[Record], rename: tuple[str, ...]
) -> list[Detections]:
    """The detections for each of `records`, with the data set's class numbers and shape."""
    called = [*{label.name: None for _, label, _ in rows}]
    numbers = _class_numbers(path, renamed(called, rename), dataset.classes)
    indices = dict(zip(called, map(numbers.__getitem__, renamed(called, rename)), strict=True))
    # A record may be a block of one of the data set's.
    tables = {whole_name(record.name): list[tuple[float, ...]]() for record in records}
    found, elsewhere = _find_records(path, {row[0] for row in rows}, dataset, {*tables}), []
    for image, label, score in rows:
        if (name := found[image]) is None or name not in tables:
            elsewhere.append(image)
        elif indices[label.name] >= 0:
            tables[name].append((score, indices[label.name], *_numbers(label, dataset.shape)))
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
        table = np.array(tables[whole_name(record.name)]).reshape(-1, 2 + record.rows.shape[1])
        columns = table[:, 2:].astype(np.float32), table[:, 0], table[:, 1].astype(int)
        own = Detections(*columns, dataset.classes, record.size, record.georef, record.shape)
        result.append(own.within(record.cutout))
    return result
