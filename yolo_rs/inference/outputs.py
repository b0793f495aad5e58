"""Detections as CSV and as COCO JSON."""

import csv
import json
from collections.abc import Iterable
from typing import Any, TextIO, TypeAlias

from yolo_rs.datasets.spreadsheet import as_text
from yolo_rs.inference.detections import Detections

Results: TypeAlias = Iterable[tuple[str, Detections]]


def write_csv(results: Results, names: tuple[str, ...], file: TextIO) -> None:
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["image", "label", "score", "xmin", "ymin", "xmax", "ymax"])
    labels = [as_text(name) for name in names]
    for image, found in results:
        rows = zip(found.classes.tolist(), found.scores.tolist(), found.boxes.tolist(), strict=True)
        for index, score, box in rows:
            writer.writerow(
                [as_text(image), labels[index], f"{score:.5f}", *map("{:.2f}".format, box)]
            )


def write_coco(results: Results, names: tuple[str, ...], file: TextIO) -> None:
    """A whole COCO file, so that it names its own images and classes. Ids start at 1."""
    images: list[dict[str, Any]] = []
    count = 0
    file.write('{"annotations": [')
    for image, found in results:
        width, height = found.image_size
        images.append({"id": len(images) + 1, "file_name": image, "width": width, "height": height})
        rows = zip(found.classes.tolist(), found.scores.tolist(), found.boxes.tolist(), strict=True)
        for index, score, (x1, y1, x2, y2) in rows:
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
            file.write((",\n" if count > 1 else "\n") + json.dumps(annotation))
    categories = [{"id": i, "name": name} for i, name in enumerate(names, 1)]
    file.write(f'],\n"images": {json.dumps(images)},\n"categories": {json.dumps(categories)}}}\n')


WRITERS = {".csv": write_csv, ".json": write_coco}
