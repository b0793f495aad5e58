"""Matches detections to targets by Pascal VOC's rule, and gives the papers' measures."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from yolo_rs.datasets.record import NORMAL, Record
from yolo_rs.evaluation import overlaps
from yolo_rs.geometry import Array
from yolo_rs.geometry.upright import size_class
from yolo_rs.inference.detections import Detections

# A threshold for all classes, or one for each.
Scores: TypeAlias = float | tuple[float, ...]
# A model's own thresholds stay between these, however poor its validation is.
LOWEST_THRESHOLD, HIGHEST_THRESHOLD = 0.05, 0.9


class Boxes(NamedTuple):
    """The targets, or the detections, of all images."""

    boxes: Array  # Rows.
    images: Array
    classes: Array
    sizes: Array  # Indices into SIZE_NAMES.


class Matches(NamedTuple):
    targets: Boxes
    counted: Array  # For each target: it is neither difficult nor a crowd.
    found: Boxes  # Best first, as are the arrays below.
    scores: Array
    nearest: Array  # The target of its class that a detection overlaps most.
    overlap: Array  # Their IoU.
    in_crowd: Array  # The largest share of a detection that lies in a crowd of its class.
    num_classes: int


def _gather(items: Sequence[Record | Detections], records: list[Record]) -> Boxes:
    counts = [len(item.boxes) for item in items]
    sizes = [size_class(item.boxes, r.size) for item, r in zip(items, records, strict=True)]
    return Boxes(
        np.concatenate([item.rows for item in items]),
        np.repeat(np.arange(len(items)), counts),
        np.concatenate([item.classes for item in items]),
        np.concatenate(sizes),
    )


def comparable(records: list[Record], detections: list[Detections]) -> list[Detections]:
    """Without the detections of classes that their image's source does not label."""
    return [
        found.where(~np.isin(found.classes, record.unlabelled)) if record.unlabelled else found
        for record, found in zip(records, detections, strict=True)
    ]


def match(records: list[Record], detections: list[Detections], num_classes: int) -> Matches:
    """Both must number their classes alike."""
    targets, found = _gather(records, records), _gather(detections, records)
    scores = np.concatenate([d.scores for d in detections])
    nearest, overlap, in_crowd = np.zeros(len(scores), int), *np.zeros((2, len(scores)))
    first_target = start = 0
    for record, image in zip(records, detections, strict=True):
        rows = slice(start, start + len(image))
        if len(image) and len(record.boxes):
            own, overlap[rows] = overlaps.nearest(record, image)
            nearest[rows], in_crowd[rows] = first_target + own, overlaps.in_crowds(record, image)
        first_target, start = first_target + len(record.boxes), rows.stop
    order = np.argsort(-scores, kind="stable")
    counted = np.concatenate([record.kinds for record in records]) == NORMAL
    found = Boxes(*(values[order] for values in found))
    scores, nearest, overlap, in_crowd = (v[order] for v in (scores, nearest, overlap, in_crowd))
    return Matches(targets, counted, found, scores, nearest, overlap, in_crowd, num_classes)


def outcomes(matches: Matches, threshold: float = 0.5) -> tuple[Array, Array]:
    """Which detections are hits, and which false alarms. The rest are ignored."""
    near = np.flatnonzero(matches.overlap >= threshold)
    counted = matches.counted[matches.nearest[near]]
    # Of several detections on one target, the first is the best.
    _, first = np.unique(matches.nearest[near[counted]], return_index=True)
    hits = np.zeros(len(matches.scores), bool)
    hits[near[counted][first]] = True
    false = ~hits & (matches.in_crowd < threshold)
    false[near[~counted]] = False
    return hits, false


def of_size(matches: Matches, threshold: float, size: int | None) -> tuple[Array, Array, Array]:
    """Hits, false alarms and the targets that count. With `size`, other sizes are ignored."""
    (hits, false), counted = outcomes(matches, threshold), matches.counted
    if size is not None:
        counted = counted & (matches.targets.sizes == size)
        hits[hits] = counted[matches.nearest[hits]]
        false &= matches.found.sizes == size
    return hits, false, counted


def curves(
    matches: Matches, threshold: float = 0.5, size: int | None = None
) -> list[tuple[Array, Array] | None]:
    """Each class's recall and precision after each detection; nothing for one without targets."""
    hits, false, counted = of_size(matches, threshold, size)
    totals = np.bincount(matches.targets.classes[counted], minlength=matches.num_classes)
    result: list[tuple[Array, Array] | None] = []
    for index, total in enumerate(totals):
        right = np.cumsum(hits[(hits | false) & (matches.found.classes == index)])
        result.append((right / total, right / np.arange(1, len(right) + 1)) if total else None)
    return result


def area_under(recall: Array, precision: Array) -> float:
    """All-point AP: the area under the envelope of a curve."""
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    return min(1.0, float(np.diff(recall, prepend=0) @ envelope))


def average_precisions(
    matches: Matches, threshold: float = 0.5, size: int | None = None
) -> list[float | None]:
    return [area_under(*curve) if curve else None for curve in curves(matches, threshold, size)]


def mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return sum(known) / len(known) if known else None


def above(matches: Matches, scores: Scores) -> Array:
    return matches.scores > np.resize(scores, matches.num_classes)[matches.found.classes]


def counting_thresholds(matches: Matches) -> tuple[float, ...]:
    """For each class, the score above which there are as many detections as targets.

    A class without targets gets the median of the others'.
    """
    hits, false = outcomes(matches)
    totals = np.bincount(matches.targets.classes[matches.counted], minlength=matches.num_classes)
    thresholds = np.full(matches.num_classes, np.nan)
    for index in np.flatnonzero(totals):
        scores = np.pad(
            matches.scores[(hits | false) & (matches.found.classes == index)],
            (0, totals[index] + 1),
        )
        thresholds[index] = scores[totals[index] - 1 : totals[index] + 1].mean()
    thresholds[totals == 0] = np.nanmedian(thresholds)
    return tuple(np.clip(thresholds, LOWEST_THRESHOLD, HIGHEST_THRESHOLD).round(4).tolist())


def at_score(matches: Matches, score: Scores, iou: float = 0.5) -> dict[str, Any]:
    """The measures of the detections above `score`, pooled over classes."""
    hits, false = (outcome & above(matches, score) for outcome in outcomes(matches, iou))
    right, wrong, total = int(hits.sum()), int(false.sum()), int(matches.counted.sum())
    return {
        "score": None if np.ptp(score) else float(np.max(score)),
        "hits": right,
        "false_alarms": wrong,
        "misses": total - right,
        "precision": right / max(right + wrong, 1),
        "recall": right / max(total, 1),
        "f1": 2 * right / max(right + wrong + total, 1),
        "average_iou": float(matches.overlap[hits].sum()) / max(right + wrong, 1),
        "count_error": (right + wrong - total) / max(total, 1),
        "leak_rate": (total - right) / max(total, 1),
    }


def f1_curve(matches: Matches, iou: float = 0.5) -> tuple[Array, Array]:
    """Each distinct score, and the F1 of the detections down to and including it."""
    hits, false = outcomes(matches, iou)
    right, kept = np.cumsum(hits), np.cumsum(hits | false)
    last = np.diff(matches.scores, append=-np.inf) != 0
    return matches.scores[last], (2 * right / np.maximum(kept + matches.counted.sum(), 1))[last]


def best_f1(matches: Matches, iou: float = 0.5) -> dict[str, float] | None:
    """The highest F1, and a score that gives it when used as --score."""
    scores, f1 = f1_curve(matches, iou)
    if not len(scores):
        return None
    best = int(f1.argmax())
    below = scores[best + 1] if best + 1 < len(scores) else 0.99 * scores[best]
    return {"score": float(scores[best] + below) / 2, "f1": float(f1[best])}


def confusion(
    records: list[Record], detections: list[Detections], num_classes: int, iou: float = 0.5
) -> Array:
    """Counts by true class (row) and detected class (column). The last of each is background."""
    counts = np.zeros((num_classes + 1, num_classes + 1), int)
    for record, found in zip(records, detections, strict=True):
        i, j, overlap = overlaps.pairs(record, found)
        order = np.lexsort((-overlap, i, -found.scores[i]))
        i, j = (side[order[overlap[order] >= iou]] for side in (i, j))
        free, matched = record.kinds == NORMAL, np.zeros(len(found), bool)
        excused = overlaps.in_crowds(record, found, any_class=True) >= iou
        excused[i[~free[j]]] = True
        for detection, target in zip(i.tolist(), j.tolist(), strict=True):
            if free[target] and not matched[detection]:
                free[target], matched[detection] = False, True
                counts[record.classes[target], found.classes[detection]] += 1
        np.add.at(counts[-1], found.classes[~matched & ~excused], 1)
        np.add.at(counts[:, -1], record.classes[free], 1)
    return counts
