"""All the figures of some detections against their labels: the contents of metrics.json."""

from pathlib import Path
from typing import Any

import numpy as np

from yolo_rs.datasets import Record
from yolo_rs.evaluation import coco, metrics, partition, points, report, review
from yolo_rs.geometry.upright import SIZE_NAMES
from yolo_rs.inference.detections import Detections
from yolo_rs.spec import DEFAULT_SCORE


def _over_thresholds(
    records: list[Record], matches: metrics.Matches
) -> tuple[dict[str, Any] | None, list[float | None]]:
    """COCO's summary, and each class's AP over IoU 0.5 to 0.95. COCO has only upright boxes."""
    if records[0].shape == "upright":
        return coco.coco_figures(records, matches)
    by_iou = (metrics.average_precisions(matches, iou / 100) for iou in range(50, 100, 5))
    return None, [metrics.mean(own) for own in zip(*by_iou, strict=True)]


def score_detections(
    records: list[Record],
    detections: list[Detections],
    title: str = "",
    output: Path | None = None,
    score: metrics.Scores = DEFAULT_SCORE,
    speed: float | None = None,
    curves: list[dict[str, float]] | None = None,
    notes: dict[str, Any] | None = None,
    iou: float = 0.5,
) -> dict[str, Any]:
    """The contents of metrics.json. Records and detections must number their classes alike."""
    names, images = detections[0].names, len(records)
    records, detections = partition.cut(records, metrics.comparable(records, detections))
    matches = metrics.match(records, detections, len(names))
    shape, thresholds = records[0].shape, np.resize(score, len(names)).tolist()
    shown = [found.above(score) for found in detections]
    ap50, ap75, at_iou = (metrics.average_precisions(matches, t) for t in (0.5, 0.75, iou))
    coco_summary, ap50_95 = _over_thresholds(records, matches)
    targets = np.bincount(matches.targets.classes[matches.counted], minlength=len(names))
    counted = np.logical_or(*metrics.outcomes(matches, iou)) & metrics.above(matches, score)
    counts = np.bincount(matches.found.classes[counted], minlength=len(names))
    scores = {
        "title": title,
        "shape": shape,
        "images": images,
        "map50": metrics.mean(ap50) or 0.0,
        "map75": metrics.mean(ap75) or 0.0,
        "map50_95": metrics.mean(ap50_95) or 0.0,
        "iou": iou,
        "map_at_iou": metrics.mean(at_iou) or 0.0,
        "classes": {
            name: {
                "targets": int(targets[i]),
                "ap50": ap50[i],
                "ap75": ap75[i],
                "ap50_95": ap50_95[i],
                "ap_at_iou": at_iou[i],
                "score": thresholds[i],
                "found": int(counts[i]),
            }
            for i, name in enumerate(names)
        },
        "map50_by_size": {
            name: metrics.mean(metrics.average_precisions(matches, size=size))
            for size, name in enumerate(SIZE_NAMES)
        },
        "at_score": metrics.at_score(matches, score, iou),
        "best_f1": metrics.best_f1(matches, iou),
        "confusion": metrics.confusion(records, shown, len(names), iou).tolist(),
        "coco": coco_summary,
        "points": points.figures(records, shown) if shape == "point" else None,
        "suspects": review.suspects(records, matches, names, score, iou),
        "frames_per_second": speed,
        "notes": notes or {},
    }
    if output:
        report.write(output, scores, records, detections, matches, curves)
    return scores
