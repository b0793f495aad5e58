"""How much detections and targets overlap, for each shape."""

import numpy as np

from yolo_rs.datasets.record import CROWD, IGNORED_REGION, Record
from yolo_rs.evaluation import points
from yolo_rs.geometry import Array, oriented, upright
from yolo_rs.inference.detections import Detections

# No threshold is lower, so smaller overlaps are not computed.
LEAST_IOU = 0.05


def pairs(record: Record, found: Detections) -> tuple[Array, Array, Array]:
    """Detections, the targets that they overlap, and the IoU. Crowds are left out.

    Points within the radius overlap by more than a half, and the more the nearer they are.
    """
    if record.radius:
        i, j, distance = points.near(record, found)
        overlaps = 1 - distance / record.radius.length / 2.5
    elif record.shape == "oriented":
        rows = oriented.as_rows(oriented.corners_of(record.rows))
        i, j, overlaps = oriented.BoxIndex(rows, LEAST_IOU).near(oriented.as_rows(found.corners))
    else:
        table = upright.iou(found.boxes, record.boxes)
        i, j = np.nonzero(table > LEAST_IOU)
        overlaps = table[i, j]
    keep = record.kinds[j] < CROWD
    return i[keep], j[keep], overlaps[keep]


def nearest(record: Record, found: Detections) -> tuple[Array, Array]:
    """The target of its class that each detection overlaps most, and their IoU.

    A point has the one that it is matched to, and an IoU of 1.
    """
    if record.radius:
        targets, distances = points.match(record, found)
        return targets, np.isfinite(distances).astype(float)
    i, j, overlaps = pairs(record, found)
    order = np.lexsort((-j, overlaps))  # Of two rows for one detection, the later is assigned.
    order = order[found.classes[i[order]] == record.classes[j[order]]]
    targets, best = np.zeros(len(found), int), np.zeros(len(found))
    targets[i[order]], best[i[order]] = j[order], overlaps[order]
    return targets, best


def in_crowds(record: Record, found: Detections, any_class: bool = False) -> Array:
    """The largest share of each detection's upright box that lies in a crowd of its class."""
    crowds = record.where(record.kinds >= CROWD) if (record.kinds >= CROWD).any() else None
    if not crowds:
        return np.zeros(len(found))
    same = (found.classes[:, None] == crowds.classes) | (crowds.kinds == IGNORED_REGION) | any_class
    covered = (upright.intersection(found.boxes, crowds.boxes) * same).max(axis=1)
    return covered / np.maximum(upright.area(found.boxes), 1e-9)
