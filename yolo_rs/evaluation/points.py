"""Matches detected points to labelled ones, one to one within a radius, and measures the result."""

from typing import Any

import numpy as np

from yolo_rs.datasets.record import NORMAL, Record
from yolo_rs.geometry import Array, centres
from yolo_rs.inference.detections import Detections


def near(record: Record, found: Detections) -> tuple[Array, Array, Array]:
    """The pairs of a detection and a target within the radius, and their distance in its unit."""
    import shapely

    assert record.radius
    unit = record.georef.pixel_size if record.georef and record.radius.unit == "m" else 1.0
    ours, theirs = (centres(rows.astype(float)) * unit for rows in (found.rows, record.rows))
    tree = shapely.STRtree(shapely.points(theirs))
    i, j = tree.query(shapely.points(ours), "dwithin", record.radius.length)
    return i, j, np.linalg.norm(ours[i] - theirs[j], axis=1)


def _one_to_one(choices: dict[int, list[int]]) -> dict[int, int]:
    """A maximum bipartite matching by augmenting paths (Kuhn), as target to detection.

    Detections come best first, each with its targets nearest first. One that is matched stays
    matched, so the result is a maximum for the detections above any score too.
    """
    holder: dict[int, int] = {}
    held: dict[int, int] = {}
    hopeless: set[int] = set()  # No path through these targets leads to a free one.
    for first in choices:
        came_from, queue, free = dict[int, int](), [first], None
        for detection in queue:
            fresh = [t for t in choices[detection] if t not in came_from and t not in hopeless]
            came_from |= dict.fromkeys(fresh, detection)
            if (free := next((t for t in fresh if t not in holder), None)) is not None:
                break
            queue += [holder[target] for target in fresh]
        if free is None:
            hopeless.update(came_from)
        while free is not None:
            detection = holder[free] = came_from[free]
            held[detection], free = free, held.get(detection)
    return holder


def match(record: Record, found: Detections) -> tuple[Array, Array]:
    """Each detection's target and its distance, which is infinite where it has none.

    A detection that is left over may still be near an ignored target, and then gets that.
    """
    i, j, distance = near(record, found)
    order = np.lexsort((distance, i, -found.scores[i]))
    order = order[found.classes[i[order]] == record.classes[j[order]]]
    i, j, distance = i[order], j[order], distance[order]
    counted, choices = record.kinds[j] == NORMAL, dict[int, list[int]]()
    for detection, target in zip(i[counted].tolist(), j[counted].tolist(), strict=True):
        choices.setdefault(detection, []).append(target)
    holder, pairs = np.full(len(record.boxes), -1), _one_to_one(choices)
    holder[[*pairs]] = [*pairs.values()]
    targets, distances = np.zeros(len(found), int), np.full(len(found), np.inf)
    for chosen in (~counted, holder[j] == i):
        targets[i[chosen]], distances[i[chosen]] = j[chosen], distance[chosen]
    return targets, distances


def figures(records: list[Record], detections: list[Detections]) -> dict[str, Any]:
    """The radius, and the root mean square of the hits' distances in its unit."""
    squares, radius = [np.zeros(0)], records[0].radius
    for record, found in zip(records, detections, strict=True):
        targets, distances = match(record, found)
        matched = np.isfinite(distances)
        squares.append(distances[matched][record.kinds[targets[matched]] == NORMAL] ** 2)
    hits = np.concatenate(squares)
    assert radius
    rmse = float(np.sqrt(hits.mean())) if len(hits) else None
    return {"radius": radius.length, "unit": radius.unit, "rmse": rmse}
