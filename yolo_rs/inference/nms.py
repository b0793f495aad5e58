"""Greedy non-maximum suppression, for each class apart (Xu and Wu, Algorithm 2)."""

import cv2
import numpy as np

from yolo_rs.boxes import Array, sides


def select(boxes: Array, scores: Array, floor: float, iou: float) -> tuple[Array, Array, Array]:
    """From boxes, [n, 4], and their scores, [n, classes], to the kept boxes, scores and classes.

    They are those that score above `floor`, best first. Their number has no limit.
    """
    rows, classes = np.divmod(np.flatnonzero(scores > floor), scores.shape[1])
    boxes, scores = boxes[rows], scores[rows, classes]
    rectangles = np.hstack([boxes[:, :2], sides(boxes)]).astype(np.float64)
    kept = [np.zeros(0, int)]
    for index in np.unique(classes):
        members = np.flatnonzero(classes == index)
        chosen = cv2.dnn.NMSBoxes(rectangles[members], scores[members], 0.0, iou)  # type: ignore[arg-type]
        kept.append(members[np.asarray(chosen, int)])
    keep = np.concatenate(kept)
    keep = keep[np.argsort(-scores[keep], kind="stable")]
    return boxes[keep], scores[keep], classes[keep]
