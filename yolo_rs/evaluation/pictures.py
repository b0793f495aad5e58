"""Pictures of samples and of mistakes."""

import numpy as np

from yolo_rs.datasets.record import Record
from yolo_rs.evaluation import metrics
from yolo_rs.geometry import Array, oriented
from yolo_rs.imagery import drawing, sources
from yolo_rs.inference.detections import Detections
from yolo_rs.spec import DEFAULT_SCORE

MISTAKES = 12


def varied(records: list[Record], count: int) -> list[int]:
    """The indices of up to `count` records, taken from each class in turn."""
    by_class: dict[int, list[int]] = {}
    for i in np.random.default_rng(0).permutation(len(records)).tolist():
        by_class.setdefault(int(records[i].classes.max(initial=-1)), []).append(i)
    turns = [(turn, -c, i) for c, group in by_class.items() for turn, i in enumerate(group[:count])]
    return [i for *_, i in sorted(turns)[:count]]


def labelled(records: list[Record], names: tuple[str, ...], count: int = 16) -> Array:
    """A contact sheet."""
    pictures = [
        drawing.draw(
            *sources.glance(r.source, r.rows, 400), r.classes, names, None, r.name, 400, r.shape
        )
        for r in (records[i] for i in varied(records, count))
    ]
    return drawing.sheet(pictures, 4)


def beside_truth(
    records: list[Record],
    detections: list[Detections],
    names: tuple[str, ...],
    count: int,
    size: int,
    score: metrics.Scores = DEFAULT_SCORE,
) -> Array:
    """Pairs of pictures: the labels, then the detections."""
    pictures = []
    for i in varied(records, count):
        record, found = records[i], detections[i].above(score)
        rows = [oriented.as_rows(oriented.corners_of(own.rows)) for own in (record, found)]
        image, both = sources.glance(record.source, np.vstack(rows), size)
        truth, theirs = np.split(both, [len(record.boxes)])
        pictures += [
            drawing.draw(image, truth, record.classes, names, None, "truth", size, record.shape),
            drawing.draw(
                image, theirs, found.classes, names, found.scores, "found", size, found.shape
            ),
        ]
    return drawing.sheet(pictures, 4)


def _spread(rows: Array, images: Array) -> Array:
    """Each image's first comes before any second, so that one bad image does not fill a sheet."""
    firsts = np.sort(np.unique(images[rows], return_index=True)[1])
    return np.concatenate([rows[firsts], np.delete(rows, firsts)])


def _close_ups(
    records: list[Record], items: metrics.Boxes, rows: Array, names: tuple[str, ...], scores: Array
) -> Array | None:
    pictures = []
    for row in _spread(rows, items.images)[:MISTAKES]:
        record, box = records[items.images[row]], items.boxes[row]
        centre, half = (box[:2] + box[2:4]) / 2, max(32, *(box[2:4] - box[:2]))
        left, top = np.clip(centre - half, 0, np.subtract(record.size, 1)).astype(int)
        right, bottom = np.maximum(centre + half, (left + 1, top + 1)).astype(int)
        crop, inside = sources.glance(
            record.image,
            oriented.as_rows(oriented.corners_of(box[None])),
            264,
            (left, top, right, bottom),
        )
        title, classes = record.name.rpartition("/")[2], items.classes[[row]]
        pictures.append(
            drawing.draw(crop, inside, classes, names, scores[[row]], title, 264, record.shape)
        )
    return drawing.sheet(pictures, 6) if pictures else None


def mistakes(
    records: list[Record],
    matches: metrics.Matches,
    names: tuple[str, ...],
    score: metrics.Scores,
    iou: float = 0.5,
) -> tuple[Array | None, Array | None]:
    """Sheets of the misses that scored lowest, and of the false alarms that scored highest."""
    hits, false = metrics.outcomes(matches, iou)
    reached = np.zeros(len(matches.counted))
    reached[matches.nearest[hits]] = matches.scores[hits]
    missed = np.flatnonzero(
        matches.counted & (reached <= np.resize(score, len(names))[matches.targets.classes])
    )
    # Among equals, a large object is the worse miss.
    missed = missed[np.lexsort((-matches.targets.sizes[missed], reached[missed]))]
    alarms = np.flatnonzero(false & metrics.above(matches, score))
    return (
        _close_ups(records, matches.targets, missed, names, reached),
        _close_ups(records, matches.found, alarms, names, matches.scores),
    )
