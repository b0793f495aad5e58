"""Detections as CSV and as COCO JSON."""

import csv
import json
from collections.abc import Iterable
from typing import Any, TextIO, TypeAlias

import numpy as np

from yolo_rs.datasets.spreadsheet import as_text
from yolo_rs.inference.detections import Detections
from yolo_rs.spec import ModelSpec

Results: TypeAlias = Iterable[tuple[str, Detections]]


# What each shape adds to the seven columns.
_MORE = {
    "upright": [],
    "oriented": [f"{axis}{i}" for i in "1234" for axis in "xy"],
    "point": [*"xy"],
}


def _numbers(found: Detections) -> list[list[float]]:
    is_point = found.shape == "point"
    return (np.hstack([found.boxes, found.points]) if is_point else found.rows).tolist()


def write_csv(results: Results, spec: ModelSpec, file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(
        ["image", "label", "score", "xmin", "ymin", "xmax", "ymax", *_MORE[spec.head.shape]]
    )
    labels = [as_text(name) for name in spec.classes]
    for image, found in results:
        rows = zip(found.classes.tolist(), found.scores.tolist(), _numbers(found), strict=True)
        for index, score, numbers in rows:
            writer.writerow(
                [as_text(image), labels[index], f"{score:.5f}", *map("{:.2f}".format, numbers)]
            )


def write_coco(results: Results, spec: ModelSpec, file: TextIO) -> None:
    """A whole COCO file, so that it names its own images and classes. Ids start at 1."""
    images: list[dict[str, Any]] = []
    count = 0
    file.write('{"annotations": [')
    for image, found in results:
        width, height = found.image_size
        images.append({"id": len(images) + 1, "file_name": image, "width": width, "height": height})
        rows = zip(found.classes.tolist(), found.scores.tolist(), _numbers(found), strict=True)
        for index, score, (x1, y1, x2, y2, *more) in rows:
            count += 1
            annotation = {
                "id": count,
                "image_id": len(images),
                "category_id": index + 1,
                "bbox": [round(value, 2) for value in (x1, y1, x2 - x1, y2 - y1)],
                "area": round((x2 - x1) * (y2 - y1), 2),
                "iscrowd": 0,
                "score": round(score, 5),
            }
            if more := [round(value, 2) for value in more]:
                is_point = found.shape == "point"
                annotation |= {"keypoints": [*more, 2]} if is_point else {"segmentation": [more]}
            file.write((",\n" if count > 1 else "\n") + json.dumps(annotation))
    categories = [{"id": i, "name": name} for i, name in enumerate(spec.classes, 1)]
    file.write(f'],\n"images": {json.dumps(images)},\n"categories": {json.dumps(categories)}}}\n')


WRITERS = {".csv": write_csv, ".json": write_coco}
