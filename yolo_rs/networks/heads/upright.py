"""YOLO's anchor-based head for upright boxes (Xu and Wu, equation 5)."""

from typing import NamedTuple

import numpy as np
from keras import ops

from yolo_rs.geometry import Array
from yolo_rs.networks.layers import Tensor
from yolo_rs.spec import Head

# Nearly every prediction is background. Starting there spares the first steps a huge gradient.
OBJECTNESS_PRIOR = -7.0
# No box is 3,000 times its anchor, and a larger exponent would overflow.
MAX_LOG_SIZE = 8.0


class Logits(NamedTuple):
    """The channels of predictions, before any activation."""

    centre: Tensor  # [..., 2]
    log_size: Tensor  # [..., 2]
    objectness: Tensor  # [...]
    classes: Tensor  # [..., classes]
    turn: Tensor = None  # [..., 3], of an oriented head.


class Angle(NamedTuple):
    """How oriented predictions lie to their true boxes."""

    axis: Tensor  # [..., 2]: the direction of the true box's width.
    fit: Tensor  # [...]: about the IoU that the error of the angle alone leaves.
    loss: Tensor  # [...]


class Coder:
    """Says what a network's output channels mean. The other heads alter this one."""

    BOX_CHANNELS = 4

    def __init__(self, head: Head) -> None:
        self.head = head

    def used(self, outputs: list[Tensor]) -> list[Tensor]:
        """Those of a neck's outputs that the head predicts from."""
        return outputs

    def unturned(self, rows: Tensor) -> Tensor:
        """The upright boxes that stand for true objects in assignment and in the loss."""
        return rows

    def facing(self, logits: Logits, prior: Tensor, rows: Tensor) -> tuple[Logits, Angle | None]:
        """Predictions as upright boxes to compare with `unturned(rows)`."""
        return logits, None

    def bias(self, num_classes: int) -> Array:
        """What an output layer starts with, for each of its channels."""
        one_anchor = [0.0] * self.BOX_CHANNELS + [OBJECTNESS_PRIOR] + [0] * num_classes
        return np.array(one_anchor * self.head.anchors_per_scale, np.float32)

    def split(self, raw: Tensor) -> Logits:
        return Logits(raw[..., 0:2], raw[..., 2:4], raw[..., 4], raw[..., 5:])

    def flatten(self, outputs: Tensor) -> Tensor:
        """A network's outputs as one tensor, [batch, predictions, channels of one anchor]."""
        per_cell, parts = self.head.anchors_per_scale, []
        for output in outputs if isinstance(outputs, list | tuple) else [outputs]:
            _, rows, columns, channels = output.shape
            parts.append(ops.reshape(output, (-1, rows * columns * per_cell, channels // per_cell)))
        return ops.concatenate(parts, axis=1)

    def priors(self, size: int) -> Array:
        """What each prediction for an input of `size` is relative to, in the order of `flatten`.

        [predictions, 6]: its cell's corner x and y, its anchor's width and height, its stride and
        its `scale_xy`.
        """
        strides, scales = self.head.strides, []
        anchors = np.reshape(self.head.anchors, (len(strides), -1, 2))
        for stride, own, scale_xy in zip(strides, anchors, self.head.scale_xy, strict=True):
            corners = np.arange(0, size, stride)
            scale = np.empty((len(corners), len(corners), len(own), 6), np.float32)
            scale[..., 0], scale[..., 1] = corners[:, None], corners[:, None, None]
            scale[..., 2:4], scale[..., 4:] = own, (stride, scale_xy)
            scales.append(scale.reshape(-1, 6))
        return np.concatenate(scales)

    def decode_centres(self, logits: Logits, prior: Tensor) -> Tensor:
        stride, scale_xy = prior[..., 4:5], prior[..., 5:6]
        return prior[..., 0:2] + ((ops.sigmoid(logits.centre) - 0.5) * scale_xy + 0.5) * stride

    def decode_boxes(self, logits: Logits, prior: Tensor) -> Tensor:
        """Upright boxes in input pixels, [..., 4]."""
        centre = self.decode_centres(logits, prior)
        half = ops.exp(ops.minimum(logits.log_size, MAX_LOG_SIZE)) * (prior[..., 2:4] / 2)
        return ops.concatenate([centre - half, centre + half], axis=-1)

    def encode_boxes(self, boxes: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
        """The sigmoid offsets and the log sizes that decode to `boxes`, each [..., 2]."""
        stride, scale_xy = prior[..., 4:5], prior[..., 5:6]
        centre, size = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
        offset = ((centre - prior[..., 0:2]) / stride - 0.5) / scale_xy + 0.5
        return offset, ops.log(ops.maximum(size, 1e-3) / prior[..., 2:4])

    def class_probabilities(self, logits: Logits) -> Tensor:
        if self.head.softmax:
            return ops.exp(ops.log_softmax(logits.classes, axis=-1))
        return ops.sigmoid(logits.classes)

    def decode(self, outputs: Tensor, size: int) -> tuple[Tensor, Tensor]:
        """Boxes, [batch, predictions, 4 or 5], and their scores, [batch, predictions, classes]."""
        logits = self.split(self.flatten(outputs))
        scores = ops.sigmoid(logits.objectness)[..., None] * self.class_probabilities(logits)
        return self.decode_objects(logits, self.priors(size)), scores

    def decode_objects(self, logits: Logits, prior: Tensor) -> Tensor:
        """What NMS takes."""
        return self.decode_boxes(logits, prior)
