"""Oriented boxes: rectangles at any angle, as their four corners in order, [n, 4, 2].

Overlaps come from Shapely. OpenCV's are quicker, but wrong where two edges lie on one line.
"""

import cv2
import numpy as np

from yolo_rs.geometry import Array, upright

UNIT_SQUARE = ((-0.5, -0.5), (0.5, -0.5), (0.5, 0.5), (-0.5, 0.5))


def corners_of(rows: Array) -> Array:
    return rows[:, 4:].reshape(-1, 4, 2) if rows.shape[1] > 4 else upright.corners(rows)


def as_rows(corners: Array) -> Array:
    """[n, 12]: the enclosing upright box, and then the corners."""
    return np.hstack([corners.min(axis=1), corners.max(axis=1), corners.reshape(-1, 8)])


def from_angles(boxes: Array) -> Array:
    """From centre, width, height and angle. That is in radians, from the x axis towards y."""
    cos, sin = np.cos(boxes[:, 4]), np.sin(boxes[:, 4])
    axes = np.stack([cos, sin, -sin, cos], axis=1).reshape(-1, 2, 2) * boxes[:, 2:4, None]
    return boxes[:, None, :2] + np.array(UNIT_SQUARE, boxes.dtype) @ axes


def squares(centres: Array, side: float | Array) -> Array:
    half = np.reshape(side, (-1, 1)) / 2
    return upright.corners(np.hstack([centres - half, centres + half]))


def around(points: Array) -> Array:
    """The rectangle of least area round these points, [4, 2]."""
    origin = points[0]  # OpenCV computes in float32, too coarse for a large scene's pixels.
    return cv2.boxPoints(cv2.minAreaRect((points - origin).astype(np.float32))) + origin


def sides(corners: Array) -> Array:
    """The lengths of the first two edges, [n, 2]."""
    return np.linalg.norm(np.diff(corners[:, :3], axis=1), axis=2)


def shapes_iou(a: Array, b: Array) -> Array:
    """Of each Shapely polygon in `a` with the same one in `b`."""
    import shapely

    shared = shapely.area(shapely.intersection(a, b))
    return shared / np.maximum(shapely.area(a) + shapely.area(b) - shared, 1e-30)


def polygons(rows: Array) -> Array:
    import shapely

    return shapely.polygons(corners_of(rows).astype(float))


def iou_at_most(a: Array, b: Array) -> Array:
    """A quick upper bound, for each row of `a` with the same row of `b`."""
    ours, theirs = (sides(corners_of(rows)).prod(axis=1) for rows in (a, b))
    shared = np.minimum(upright.area(upright.common(a[:, :4], b[:, :4])), np.minimum(ours, theirs))
    return shared / np.maximum(ours + theirs - shared, 1e-9)


class BoxIndex:
    """Finds the rows whose true IoU with others is above `least_iou`, through an R-tree."""

    def __init__(self, rows: Array, least_iou: float) -> None:
        import shapely

        self._rows, self._least_iou = rows, least_iou
        self._tree = shapely.STRtree(polygons(rows))

    def near(self, others: Array, among: Array | None = None) -> tuple[Array, Array, Array]:
        """For each such pair: its row in `others`, its row in the index, and the IoU.

        `among` says which rows of the index count.
        """
        shapes = polygons(others)
        pairs = self._tree.query(shapes)
        pairs = pairs if among is None else pairs[:, among[pairs[1]]]
        bound = iou_at_most(others[pairs[0]], self._rows[pairs[1]])
        theirs, ours = pairs[:, bound > self._least_iou]
        overlaps = shapes_iou(shapes[theirs], self._tree.geometries[ours])
        near = overlaps > self._least_iou
        return theirs[near], ours[near], overlaps[near]
