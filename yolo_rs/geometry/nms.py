"""Greedy non-maximum suppression, for each class apart (Xu and Wu, Algorithm 2)."""

import cv2
import numpy as np

from yolo_rs.geometry import Array
from yolo_rs.geometry.upright import BoxIndex, sides

# OpenCV compares each box with every one that it has kept, so it gets this many at a time.
_AT_ONCE = 512


def _greedy(boxes: Array, scores: Array, iou: float) -> Array:
    rectangles = np.hstack([boxes[:, :2], sides(boxes)]).astype(np.float64)
    return np.asarray(cv2.dnn.NMSBoxes(rectangles, scores, 0.0, iou), int)  # type: ignore[arg-type]


def _survivors(boxes: Array, scores: Array, iou: float) -> Array:
    """Their rows. Time grows with the number of boxes, and not with its square."""
    if len(boxes) <= 4 * _AT_ONCE:
        return _greedy(boxes, scores, iou)
    index, undecided, kept = BoxIndex(boxes, iou), np.ones(len(boxes), bool), []
    order = np.argsort(-scores, kind="stable")
    for rows in np.split(order, range(_AT_ONCE, len(order), _AT_ONCE)):
        if len(rows := rows[undecided[rows]]):
            kept.append(rows[_greedy(boxes[rows], scores[rows], iou)])
            undecided[index.near(boxes[kept[-1]])[1]] = False
    return np.concatenate(kept)


def select(boxes: Array, scores: Array, floor: float, iou: float) -> tuple[Array, Array, Array]:
    """From boxes, [n, 4], and their scores, [n, classes], to the kept boxes, scores and classes.

    They are those that score above `floor`, best first. Their number has no limit.
    """
    rows, classes = np.divmod(np.flatnonzero(scores > floor), scores.shape[1])
    boxes, scores = boxes[rows], scores[rows, classes]
    kept = [np.zeros(0, int)]
    for index in np.unique(classes):
        members = np.flatnonzero(classes == index)
        kept.append(members[_survivors(boxes[members], scores[members], iou)])
    keep = np.concatenate(kept)
    keep = keep[np.argsort(-scores[keep], kind="stable")]
    return boxes[keep], scores[keep], classes[keep]
