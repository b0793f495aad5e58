"""Upright boxes: rows of xmin, ymin, xmax and ymax."""

import numpy as np

from yolo_rs.geometry import Array

# The first paper's size classes, by a box's share of its image.
SIZE_NAMES = ("small", "medium", "large")
SIZE_LIMITS = (0.0012, 0.005)


def sides(boxes: Array) -> Array:
    """[n, 4] to width and height, [n, 2]."""
    return boxes[:, 2:4] - boxes[:, :2]


def corners(boxes: Array) -> Array:
    """[n, 4] to [n, 4, 2], from the top left corner clockwise."""
    return np.asarray(boxes, float)[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]


def area(boxes: Array) -> Array:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def common(a: Array, b: Array) -> Array:
    """The box that each row of `a` shares with the same row of `b`. It may have no area."""
    low = np.maximum(a[:, :2], b[:, :2])
    return np.hstack([low, np.maximum(low, np.minimum(a[:, 2:4], b[:, 2:4]))])


def paired_iou(a: Array, b: Array) -> Array:
    """Of each row of `a` with the same row of `b`, [n]."""
    shared = area(common(a, b))
    return shared / np.maximum(area(a) + area(b) - shared, 1e-9)


def intersection(a: Array, b: Array) -> Array:
    """[n, 4] and [m, 4] to the shared area of each pair, [n, m]."""
    width = np.minimum(a[:, 2:3], b[:, 2]) - np.maximum(a[:, 0:1], b[:, 0])
    height = np.minimum(a[:, 3:4], b[:, 3]) - np.maximum(a[:, 1:2], b[:, 1])
    return np.maximum(width, 0) * np.maximum(height, 0)


def iou(a: Array, b: Array) -> Array:
    """[n, 4] and [m, 4] to [n, m]."""
    shared = intersection(a, b)
    return shared / np.maximum(area(a)[:, None] + area(b) - shared, 1e-9)


class BoxIndex:
    """Finds the boxes whose IoU with others is above `least_iou`, without comparing all pairs.

    Two such boxes still touch when each is shrunk to 1 - `least_iou` of its size, so it is an
    R-tree of the shrunk boxes.
    """

    def __init__(self, boxes: Array, least_iou: float) -> None:
        import shapely

        self._boxes, self._least_iou = boxes, least_iou
        self._tree = shapely.STRtree(self._shrunk(boxes))

    def _shrunk(self, boxes: Array) -> Array:
        import shapely

        inset = sides(boxes) * (0.499 * self._least_iou)
        return shapely.box(*(boxes + np.hstack([inset, -inset])).T)

    def near(self, others: Array, among: Array | None = None) -> tuple[Array, Array, Array]:
        """For each such pair: its row in `others`, its row in the index, and the IoU.

        `among` says which rows of the index count.
        """
        pairs = self._tree.query(self._shrunk(others))
        theirs, ours = pairs if among is None else pairs[:, among[pairs[1]]]
        overlaps = paired_iou(others[theirs], self._boxes[ours])
        near = overlaps > self._least_iou
        return theirs[near], ours[near], overlaps[near]


def clipped(rows: Array, window: Array | tuple[float, ...]) -> Array:
    """Rows whose upright box is clipped to a window, or each to its own. Corners stay."""
    low, high = np.split(np.asarray(window), 2, axis=-1)
    return np.hstack([np.clip(rows[:, :4], np.tile(low, 2), np.tile(high, 2)), rows[:, 4:]])


def size_class(boxes: Array, image_size: tuple[int, int]) -> Array:
    """Each box's index in SIZE_NAMES."""
    share = area(boxes) / (image_size[0] * image_size[1])
    return (share >= SIZE_LIMITS[0]).astype(int) + (share > SIZE_LIMITS[1])
