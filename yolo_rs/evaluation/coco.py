"""COCO's figures, from faster-coco-eval, without COCO's cap of 100 detections an image."""

from typing import Any

import numpy as np
from faster_coco_eval import COCO, COCOeval_faster

from yolo_rs.datasets.record import CROWD, DIFFICULT, IGNORED_REGION, Record
from yolo_rs.evaluation.metrics import Boxes, Matches
from yolo_rs.geometry import Array
from yolo_rs.geometry.upright import area, sides


def _as_coco(items: Boxes, images: int, classes: int, **more: Array) -> COCO:
    columns = {
        "id": np.arange(1, len(items.boxes) + 1),
        "image_id": items.images,
        "category_id": items.classes,
        "bbox": np.hstack([items.boxes[:, :2], sides(items.boxes)]),
        "area": area(items.boxes),
    } | more
    rows = zip(*(column.tolist() for column in columns.values()), strict=True)
    coco = COCO()
    coco.dataset = {
        "images": [{"id": i} for i in range(images)],
        "categories": [{"id": i} for i in range(classes)],
        "annotations": [dict(zip(columns, row, strict=True)) for row in rows],
    }
    coco.createIndex()
    return coco


def _mean(values: Array) -> float | None:
    return float(values[values >= 0].mean()) if (values >= 0).any() else None


def coco_figures(
    records: list[Record], matches: Matches
) -> tuple[dict[str, Any], list[float | None]]:
    """The summary, and each class's AP over IoU 0.5 to 0.95."""
    kinds, drawn = np.concatenate([record.kinds for record in records]), area(matches.targets.boxes)
    # COCO sizes a target by the area of its outline, where the file states one.
    stated = np.concatenate(
        [np.full(len(r.boxes), np.nan) if r.areas is None else r.areas for r in records]
    )
    # It has no `difficult`, but it ignores a target whose area is out of range.
    areas = np.where(kinds == DIFFICULT, -1, np.where(stated > 0, stated, drawn))
    # An ignored region becomes a crowd of each class.
    copies = np.where(kinds == IGNORED_REGION, matches.num_classes, 1)
    rows = np.repeat(np.arange(len(kinds)), copies)
    targets = Boxes(*(values[rows] for values in matches.targets))
    regions = kinds[rows] == IGNORED_REGION
    targets.classes[regions] = np.arange(regions.sum()) % matches.num_classes
    counts = len(records), matches.num_classes
    truth = _as_coco(targets, *counts, area=areas[rows], iscrowd=(kinds[rows] >= CROWD).astype(int))
    found = _as_coco(matches.found, *counts, score=matches.scores)
    evaluator = COCOeval_faster(truth, found, "bbox", print_function=lambda *_: None)
    evaluator.params.maxDets = [int(np.bincount(matches.found.images).max(initial=1))]
    evaluator.evaluate()
    evaluator.accumulate()
    # [IoU, recall, class, area], with -1 where there is no target.
    precision = np.asarray(evaluator.eval["precision"])[..., 0]
    summary = {
        "ap": _mean(precision[..., 0]),
        "ap50": _mean(precision[0, ..., 0]),
        "ap75": _mean(precision[5, ..., 0]),
        "ap_small": _mean(precision[..., 1]),
        "ap_medium": _mean(precision[..., 2]),
        "ap_large": _mean(precision[..., 3]),
        "ar": _mean(np.asarray(evaluator.eval["recall"])[:, :, 0, 0]),
    }
    return summary, [_mean(precision[:, :, i, 0]) for i in range(matches.num_classes)]
