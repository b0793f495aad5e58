"""What to correct: the labels that are most likely wrong, and a map of hits and mistakes."""

from pathlib import Path
from typing import Any

import numpy as np

from yolo_rs import receipts
from yolo_rs.datasets import spreadsheet
from yolo_rs.datasets.history import whole_name
from yolo_rs.datasets.record import Record
from yolo_rs.evaluation import metrics, overlaps
from yolo_rs.geometry import Array, oriented
from yolo_rs.inference.detections import Detections

MAP_FILE, SUSPECTS_FILE = "review.gpkg", "suspects.csv"
MOST_SUSPECTS = 200
# Below this IoU with any label, a detection is of another object.
_APART = 0.1
_OUTCOMES = {"hit": "#2ee6a8", "miss": "#ffd400", "false alarm": "#ff4fa3"}
_BOX = ("xmin", "ymin", "xmax", "ymax")


def _doubt(record: Record, found: Detections, iou: float) -> str:
    """What the one false alarm in `found` says of the labels. Nothing if it is a double."""
    _, targets, overlap = overlaps.pairs(record, found)
    if overlap.max(initial=0) < _APART:
        return "missing label"
    is_same = record.classes[targets[overlap.argmax()]] == found.classes[0]
    if overlap.max() >= iou:
        return "" if is_same else "other class"
    return "other extent" if is_same else "missing label"


def suspects(
    records: list[Record],
    matches: metrics.Matches,
    names: tuple[str, ...],
    score: metrics.Scores,
    iou: float,
) -> list[dict[str, Any]]:
    """Where the model most firmly disagrees with the labels, best first.

    A detection is as firm as its score. A label that it finds nothing near is as doubtful as the
    model's usual score for that class, times its recall.
    """
    (hits, false), found, targets = metrics.outcomes(matches, iou), matches.found, matches.targets
    rows: list[tuple[float, str, metrics.Boxes, int]] = []
    for i in np.flatnonzero(false & metrics.above(matches, score))[:MOST_SUSPECTS].tolist():
        record = records[found.images[i]]
        own = Detections(
            found.boxes[[i]], matches.scores[[i]], found.classes[[i]], names, record.size
        )
        near = record.touching(tuple(found.boxes[i, :4])) if record.shape != "point" else record
        if doubt := _doubt(near, own, iou):
            rows.append((float(matches.scores[i]), doubt, found, i))
    unseen = matches.counted.copy()
    unseen[matches.nearest[matches.overlap >= _APART]] = False
    for index in np.unique(found.classes[hits]):
        own_hits, of_class = hits & (found.classes == index), targets.classes == index
        firmness = (
            np.median(matches.scores[own_hits])
            * own_hits.sum()
            / (matches.counted & of_class).sum()
        )
        chosen = np.flatnonzero(unseen & of_class)
        chosen = chosen[np.lexsort(targets.boxes[chosen].T)][:MOST_SUSPECTS]
        rows += [(float(firmness), "nothing found", targets, i) for i in chosen.tolist()]
    return [
        {"image": whole_name(records[items.images[i]].name), "label": names[items.classes[i]]}
        | {"score": round(firmness, 5)}
        | {key: round(value, 2) for key, value in zip(_BOX, items.boxes[i].tolist(), strict=False)}
        | {"doubt": doubt}
        for firmness, doubt, items, i in sorted(rows, key=lambda row: -row[0])[:MOST_SUSPECTS]
    ]


def write_suspects(path: Path, listed: list[dict[str, Any]]) -> None:
    rows = [["image", "label", "score", *_BOX, "doubt"], *(row.values() for row in listed)]
    spreadsheet.write(path, rows)


def write_map(
    path: Path,
    records: list[Record],
    matches: metrics.Matches,
    names: tuple[str, ...],
    score: metrics.Scores,
    iou: float,
) -> bool:
    """The layer `outcomes`, for the images that are georeferenced. Returns whether there is one."""
    if not (georefs := [record.georef for record in records if record.georef]):
        receipts.withdraw(path)
        return False
    import shapely  # GDAL takes a while to load.

    from yolo_rs.imagery import map_files, styles
    from yolo_rs.inference import features
    from yolo_rs.survey.maps import common_crs

    hits, false = (side & metrics.above(matches, score) for side in metrics.outcomes(matches, iou))
    shown, missed = hits | false, matches.counted.copy()
    missed[matches.nearest[hits]] = False

    def both(of_found: Array, of_targets: Array) -> Array:
        return np.concatenate([of_found[shown], of_targets[missed]])

    found, targets, nothing = matches.found, matches.targets, np.full(len(missed), np.nan)
    crs, shape, images = (
        common_crs(georefs, path),
        records[0].shape,
        both(found.images, targets.images),
    )
    corners = both(*(oriented.corners_of(b.boxes).astype(float) for b in (found, targets)))
    order = np.argsort(images, kind="stable")
    for record, rows in zip(
        records,
        np.split(order, np.searchsorted(images[order], range(1, len(records)))),
        strict=True,
    ):
        corners[rows] = record.georef.to_ground(corners[rows], crs) if record.georef else np.nan
    fields = {
        "outcome": both(np.where(hits, "hit", "false alarm"), np.full(len(missed), "miss")).astype(
            object
        ),
        "label": np.array(names, object)[both(found.classes, targets.classes)],
        "score": both(matches.scores, nothing).round(5),
        "iou": both(matches.overlap, nothing).round(3),
        "image": np.array([map_files.as_text(whole_name(r.name)) for r in records], object)[images],
    }
    placed, kind = np.isfinite(corners).all(axis=(1, 2)), "Point" if shape == "point" else "Polygon"
    wkb = shapely.to_wkb(features.geometries(corners[placed], shape))
    style = styles.by_field("outcome", [*_OUTCOMES], [*_OUTCOMES.values()], kind)
    kept = {name: values[placed] for name, values in fields.items()}
    map_files.write(path, [map_files.MapLayer("outcomes", kind, wkb, kept, style)], crs)
    return True
