"""Reading labels, and scoring."""

import contextlib
import dataclasses
import io
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from benchmarks.timing import Flags, compare
from yolo_rs.datasets import Record, load_dataset
from yolo_rs.datasets.file_index import Folder
from yolo_rs.datasets.readers import voc
from yolo_rs.evaluation.figures import score_detections
from yolo_rs.inference.detections import Detections


def labels(config: Flags) -> None:
    """VOC files, beside a pass that only parses each and finds its objects."""

    def bare() -> int:
        files = Path(str(config.data)).rglob("*.xml")
        return sum(len(ElementTree.parse(file).findall("object")) for file in files)

    print(f"{bare():,} boxes")
    sides = {
        "bare ElementTree": bare,
        "parsed": lambda: voc.read(Folder(str(config.data))),
        "parsed, repaired and split": lambda: load_dataset(
            dataclasses.replace(config, format="voc")
        ),
    }
    compare(sides, rounds=3, warm_up=0)


def scoring(_: Flags) -> None:
    """100,000 detections on 1,000 images: all our figures, beside pycocotools' AP alone."""
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    random, names = np.random.default_rng(0), tuple("abcdefghij")
    records, found = [], []
    for i in range(1000):
        corners = random.uniform(0, 900, (20, 2))
        boxes = np.hstack([corners, corners + random.uniform(10, 100, (20, 2))]).astype(np.float32)
        classes, near = random.integers(0, 10, 20), random.integers(0, 20, 100)
        records.append(Record(str(i), "", (1000, 1000), str(i), boxes, classes, np.zeros(20, int)))
        guesses = boxes[near] + random.normal(0, 1.5, (100, 4)).astype(np.float32)
        found.append(Detections(guesses, random.random(100), classes[near], names, (1000, 1000)))

    def as_coco(items: list[Any]) -> COCO:
        coco = COCO()
        rows = [
            {
                "image_id": i,
                "category_id": c,
                "bbox": [x, y, r - x, b - y],
                "area": (r - x) * (b - y),
                "score": s,
            }
            for i, item in enumerate(items)
            for (x, y, r, b), c, s in zip(
                item.boxes.tolist(),
                item.classes.tolist(),
                getattr(item, "scores", item.classes).tolist(),
                strict=True,
            )
        ]
        coco.dataset = {
            "images": [{"id": i} for i in range(1000)],
            "categories": [{"id": i} for i in range(10)],
            "annotations": [row | {"id": i, "iscrowd": 0} for i, row in enumerate(rows, 1)],
        }
        coco.createIndex()
        return coco

    with contextlib.redirect_stdout(io.StringIO()):
        truth, theirs = as_coco(records), as_coco(found)

    def peer() -> None:
        with contextlib.redirect_stdout(io.StringIO()):
            evaluator = COCOeval(truth, theirs, "bbox")
            evaluator.evaluate()
            evaluator.accumulate()

    compare({"pycocotools": peer, "yolo_rs": lambda: score_detections(records, found)}, 1, 0)
