"""The difference between two models' scores, with its 95% interval from a paired bootstrap.

The images are drawn again with replacement, the same ones for both models. A few large scenes are
first cut into cells. The interval leaves out how much another training seed would change either.
"""

import math
import warnings

import numpy as np

from yolo_rs.console import Table, percent
from yolo_rs.datasets import Record
from yolo_rs.evaluation import metrics, partition
from yolo_rs.geometry import Array, centres
from yolo_rs.geometry.upright import SIZE_NAMES
from yolo_rs.inference.detections import Detections

RESAMPLES = 1000
# With fewer images than this, each is cut into so many cells that there are at least as many.
FEWEST_UNITS = 20

Difference = dict[str, float]  # `first`, `second`, `difference`, `low` and `high`.


def _units(records: list[Record], rows: Array, images: Array) -> Array:
    """The image, or the cell of it, that each object is in."""
    side = math.ceil((FEWEST_UNITS / len(records)) ** 0.5)
    windows = np.array([record.window for record in records])[images]
    shares = (centres(rows) - windows[:, :2]) / (windows[:, 2:] - windows[:, :2])
    return images * side**2 + np.clip(shares * side, 0, side - 1).astype(int) @ (1, side)


def _matched(
    records: list[Record], found: list[Detections]
) -> tuple[metrics.Matches, Array, Array]:
    """With the unit of each target and of each detection."""
    pairs = zip(records, metrics.comparable(records, found), strict=True)
    cells = [partition.cut([record], [own]) for record, own in pairs]
    image = np.repeat(np.arange(len(records)), [len(parts) for parts, _ in cells])
    matches = metrics.match(
        [r for c in cells for r in c[0]], [d for c in cells for d in c[1]], len(found[0].names)
    )
    targets, detections = (
        _units(records, b.boxes, image[b.images]) for b in (matches.targets, matches.found)
    )
    return matches, targets, detections


def _figures(
    records: list[Record],
    found: list[Detections],
    score: metrics.Scores,
    iou: float,
    draws: Array,
    by_size: bool,
) -> Array:
    """[draws, figures]: each class's AP, the mean, F1, and perhaps the mean for each size.

    `draws` says how often each unit was drawn, [draws, units].
    """
    matches, targets, units = _matched(records, found)
    columns = []
    for size in (None, *range(len(SIZE_NAMES) * by_size)):
        hits, false, counted = metrics.of_size(matches, iou, size)
        units[hits] = targets[matches.nearest[hits]]
        aps = np.full((len(draws), matches.num_classes), np.nan)
        for index in range(matches.num_classes):
            rows = np.flatnonzero((hits | false) & (matches.found.classes == index))
            own, is_hit = units[rows], hits[rows]
            totals = draws @ np.bincount(
                targets[counted & (matches.targets.classes == index)], minlength=draws.shape[1]
            )
            for i in np.flatnonzero(totals):
                weights = draws[i, own]
                right, kept = np.cumsum(weights[is_hit]), np.cumsum(weights)[is_hit]
                aps[i, index] = metrics.area_under(right / totals[i], right / np.maximum(kept, 1))
        columns += [*aps.T] * (size is None) + [np.nanmean(aps, axis=1)]
        if size is None:
            shown = metrics.above(matches, score)
            right, kept, total = (
                draws @ np.bincount(chosen, minlength=draws.shape[1])
                for chosen in (units[hits & shown], units[(hits | false) & shown], targets[counted])
            )
            columns.append(2 * right / np.maximum(kept + total, 1))
    return np.stack(columns, axis=1)


def differences(
    records: list[Record],
    found: list[list[Detections]],
    scores: list[metrics.Scores],
    iou: float = 0.5,
    by_size: bool = False,
) -> dict[str, dict[str, Difference]]:
    """Of the second model's figures less the first's: by class, and `overall`."""
    count = len(records) * math.ceil((FEWEST_UNITS / len(records)) ** 0.5) ** 2
    draws = np.random.default_rng(0).multinomial(count, np.full(count, 1 / count), 1 + RESAMPLES)
    draws[0] = 1  # The data as it is.
    with warnings.catch_warnings(action="ignore"):  # A draw may lack a class.
        a, b = (
            _figures(records, *own, iou, draws, by_size) for own in zip(found, scores, strict=True)
        )
        low, high = np.nanpercentile(b[1:] - a[1:], [2.5, 97.5], axis=0)
    keys, names = ("first", "second", "difference", "low", "high"), found[0][0].names
    rows = [
        dict(zip(keys, row, strict=True))
        for row in np.c_[a[0], b[0], b[0] - a[0], low, high].tolist()
    ]
    named = {
        "classes": zip(names, rows, strict=False),
        "overall": zip(("map", "f1", *SIZE_NAMES), rows[len(names) :], strict=False),
    }
    return {
        k: {name: row for name, row in own if not math.isnan(row["low"])}
        for k, own in named.items()
    }


def table(title: str, compared: dict[str, dict[str, Difference]]) -> Table:
    words = {"map": "mAP", "f1": "F1"} | {size: f"mAP, {size} objects" for size in SIZE_NAMES}
    named = [*compared["classes"].items(), *((words[k], v) for k, v in compared["overall"].items())]
    rows = [
        [name, percent(row["first"]), percent(row["second"]), f"{100 * row['difference']:+.1f}"]
        + [f"{100 * row['low']:+.1f} to {100 * row['high']:+.1f}"]
        for name, row in named
    ]
    return Table(title, ["AP", "First", "Second", "Difference", "95% interval"], rows)
