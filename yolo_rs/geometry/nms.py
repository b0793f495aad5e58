"""Greedy non-maximum suppression, for each class apart (Xu and Wu, Algorithm 2)."""

import cv2
import numpy as np

from yolo_rs.geometry import Array, oriented, upright

# Each box is compared with every other of its group, so a group has about this many.
_AT_ONCE = 512


def _greedy_upright(boxes: Array, scores: Array, iou: float) -> Array:
    rectangles = np.hstack([boxes[:, :2], upright.sides(boxes)]).astype(np.float64)
    return np.asarray(cv2.dnn.NMSBoxes(rectangles, scores, 0.0, iou), int)  # type: ignore[arg-type]


def _greedy_oriented(rows: Array, scores: Array, iou: float) -> Array:
    """In rounds, each of which keeps the boxes that no better, undecided one may overlap.

    True overlaps are costly, and this way only those of kept boxes are computed.
    """
    order = np.argsort(-scores, kind="stable")
    rows, shapes = rows[order], oriented.polygons(rows[order])
    areas = oriented.sides(oriented.corners_of(rows)).prod(axis=1)
    shared = np.minimum(upright.intersection(rows, rows[:, :4]), np.minimum.outer(areas, areas))
    better, worse = np.nonzero(np.triu(shared * (1 + iou) > iou * np.add.outer(areas, areas), 1))
    alive = np.ones(len(rows), bool)
    while len(better):
        is_kept = ~np.isin(better, worse)
        a, b = better[is_kept], worse[is_kept]
        alive[b[oriented.shapes_iou(shapes[a], shapes[b]) > iou]] = False
        still_open = ~is_kept & alive[better] & alive[worse]
        better, worse = better[still_open], worse[still_open]
    return order[alive]


def _survivors(boxes: Array, scores: Array, iou: float) -> Array:
    """Their rows. Time grows with the number of boxes, and not with its square."""
    is_upright = boxes.shape[1] == 4
    greedy = _greedy_upright if is_upright else _greedy_oriented
    if len(boxes) <= (4 if is_upright else 1) * _AT_ONCE:
        return greedy(boxes, scores, iou)
    index = (upright.BoxIndex if is_upright else oriented.BoxIndex)(boxes, iou)
    order, undecided, kept = np.argsort(-scores, kind="stable"), np.ones(len(boxes), bool), []
    for rows in np.split(order, range(_AT_ONCE, len(order), _AT_ONCE)):
        if len(rows := rows[undecided[rows]]):
            kept.append(rows[greedy(boxes[rows], scores[rows], iou)])
            undecided[rows] = False
            undecided[index.near(boxes[kept[-1]], undecided)[1]] = False
    return np.concatenate(kept)


def select(boxes: Array, scores: Array, floor: float, iou: float) -> tuple[Array, Array, Array]:
    """From boxes and their scores, [n, classes], to the kept rows, scores and classes.

    The boxes are [n, 4], or oriented as centre, sides and angle, [n, 5]. The kept ones score above
    `floor`, and come best first. Their number has no limit.
    """
    rows, classes = np.divmod(np.flatnonzero(scores > floor), scores.shape[1])
    boxes, scores = boxes[rows], scores[rows, classes]
    if boxes.shape[1] == 5:
        boxes = oriented.as_rows(oriented.from_angles(boxes))
    kept = [np.zeros(0, int)]
    for index in np.unique(classes):
        members = np.flatnonzero(classes == index)
        kept.append(members[_survivors(boxes[members], scores[members], iou)])
    keep = np.concatenate(kept)
    keep = keep[np.argsort(-scores[keep], kind="stable")]
    return boxes[keep], scores[keep], classes[keep]
