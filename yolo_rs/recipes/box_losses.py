"""IoU and its differentiable relatives, for upright boxes."""

import math

from keras import ops

from yolo_rs.networks.layers import Tensor

_EPSILON = 1e-7

Corners = list[Tensor]  # xmin, ymin, xmax and ymax apart, which XLA vectorises best.


def iou_and_union(a: Corners, b: Corners) -> tuple[Tensor, Tensor]:
    width = ops.maximum(ops.minimum(a[2], b[2]) - ops.maximum(a[0], b[0]), 0.0)
    height = ops.maximum(ops.minimum(a[3], b[3]) - ops.maximum(a[1], b[1]), 0.0)
    areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    union = areas - width * height + _EPSILON
    return width * height / union, union


def _hull(a: Corners, b: Corners) -> tuple[Tensor, Tensor]:
    """The width and height of the smallest box round both."""
    width = ops.maximum(a[2], b[2]) - ops.minimum(a[0], b[0])
    return width, ops.maximum(a[3], b[3]) - ops.minimum(a[1], b[1])


def giou(a: Corners, b: Corners) -> Tensor:
    """RepDarkNet's equation 9."""
    (iou, union), (width, height) = iou_and_union(a, b), _hull(a, b)
    return iou - 1 + union / (width * height + _EPSILON)


def ciou(a: Corners, b: Corners) -> Tensor:
    """IoU, less the distance between the centres and the difference in shape."""
    (iou, _), (width, height) = iou_and_union(a, b), _hull(a, b)
    apart = ops.square(a[0] + a[2] - b[0] - b[2]) + ops.square(a[1] + a[3] - b[1] - b[3])
    aspect_a, aspect_b = (ops.arctan((c[2] - c[0]) / (c[3] - c[1] + _EPSILON)) for c in (a, b))
    shape = 4 / math.pi**2 * ops.square(aspect_a - aspect_b)
    alpha = ops.stop_gradient(shape / (1 - iou + shape + _EPSILON))
    return iou - apart / 4 / (ops.square(width) + ops.square(height) + _EPSILON) - alpha * shape
