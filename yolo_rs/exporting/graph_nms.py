"""NMS in TensorFlow's ops, for the served graph: the twin of `geometry.nms`."""

from yolo_rs.backend import tf
from yolo_rs.geometry.oriented import UNIT_SQUARE


def _axes(boxes: tf.Tensor) -> tf.Tensor:
    """The directions of width and height, [..., 2, 2]."""
    cos, sin = tf.cos(boxes[..., 4]), tf.sin(boxes[..., 4])
    return tf.stack([tf.stack([cos, sin], -1), tf.stack([-sin, cos], -1)], -2)


def corners_of(boxes: tf.Tensor) -> tf.Tensor:
    """From centre, sides and angle, [n, 5], to [n, 4, 2]."""
    edges = _axes(boxes) * boxes[:, 2:4, None]
    return boxes[:, None, :2] + tf.constant(UNIT_SQUARE, boxes.dtype) @ edges


def _shared_area(box: tf.Tensor, corners: tf.Tensor) -> tf.Tensor:
    """Of one oriented box with each rectangle.

    In the box's own axes, an outline that is clamped to the box encloses just the shared ground.
    Clamping bends an edge only where it crosses one of the box's four lines, so those points are
    added first, and then the shoelace formula applies.
    """
    starts, half = (corners - box[:2]) @ tf.transpose(_axes(box)), box[2:4] / 2
    edges = tf.roll(starts, -1, axis=1) - starts
    crossings = [tf.math.divide_no_nan(side * half - starts, edges) for side in (-1, 1)]
    shares = tf.concat([tf.zeros_like(starts[..., :1]), *crossings], axis=-1)
    shares = tf.sort(tf.clip_by_value(shares, 0, 1))[..., None]
    points = tf.clip_by_value(starts[:, :, None] + shares * edges[:, :, None], -half, half)
    x, y = tf.unstack(tf.reshape(points, (-1, 20, 2)), axis=-1)
    return tf.abs(tf.reduce_sum(x * tf.roll(y, -1, 1) - y * tf.roll(x, -1, 1), axis=1)) / 2


def _oriented(
    boxes: tf.Tensor, scores: tf.Tensor, limit: int, iou: float, floor: float
) -> tf.Tensor:
    """As `tf.image.non_max_suppression`, by the true IoU."""
    corners, areas = corners_of(boxes), boxes[:, 2] * boxes[:, 3]
    reach = tf.norm(boxes[:, 2:4], axis=1) / 2

    def keep_best(kept: tf.Tensor, waiting: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        best, rest = waiting[0], waiting[1:]
        apart = tf.norm(tf.gather(boxes, rest)[:, :2] - boxes[best, :2], axis=1)
        near = tf.where(apart < tf.gather(reach, rest) + reach[best])
        rows = tf.gather_nd(rest, near)
        shared = _shared_area(boxes[best], tf.gather(corners, rows))
        survives = shared <= iou * (areas[best] + tf.gather(areas, rows) - shared)
        stays = tf.tensor_scatter_nd_update(tf.ones_like(rest, tf.bool), near, survives)
        return tf.concat([kept, [best]], axis=0), rest[stays]

    order = tf.argsort(scores, direction="DESCENDING", stable=True)
    return tf.while_loop(
        lambda kept, waiting: (tf.size(kept) < limit) & (tf.size(waiting) > 0),
        keep_best,
        (tf.zeros([0], tf.int32), order[tf.gather(scores, order) > floor]),
        shape_invariants=(tf.TensorShape([None]),) * 2,
    )[0]


def suppress(
    boxes: tf.Tensor, scores: tf.Tensor, floor: float, iou: float, limit: int
) -> dict[str, tf.Tensor]:
    """The kept `boxes`, `scores` and `classes`, best first, with at most `limit` of each class."""
    likely = tf.where(tf.reduce_max(scores, axis=1) > floor)[:, 0]
    boxes, scores = tf.gather(boxes, likely), tf.gather(scores, likely)
    survivors = _oriented if boxes.shape[1] == 5 else tf.image.non_max_suppression
    kept = []
    for index, column in enumerate(tf.unstack(scores, axis=1)):
        rows = survivors(boxes, column, limit, iou, floor)
        kept.append(tf.stack([rows, tf.fill(tf.shape(rows), index)], axis=1))
    pairs = tf.concat(kept, axis=0)
    pairs = tf.gather(pairs, tf.argsort(tf.gather_nd(scores, pairs), direction="DESCENDING"))
    return {
        "boxes": tf.gather(boxes, pairs[:, 0]),
        "scores": tf.gather_nd(scores, pairs),
        "classes": pairs[:, 1],
    }
