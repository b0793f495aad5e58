"""From raw outputs to boxes and scores (Xu and Wu, equation 5)."""

import numpy as np
from keras import ops

from yolo_rs.boxes import Array
from yolo_rs.config import Config
from yolo_rs.networks.layers import Tensor

# YOLOv4's scale_x_y, finest first: it lets a centre reach the edge of its cell.
YOLOV4_REACH = (1.2, 1.1, 1.05)
# No box is 3,000 times its anchor, and a larger exponent would overflow.
MAX_LOG_SIZE = 8.0


def _reach(config: Config, scale: int) -> float:
    """How many cells wide the range of a predicted centre is."""
    if config.cells_per_box > 1:
        return 3.0
    return YOLOV4_REACH[scale] if config.network == "yolov4" else 1.0


def priors(config: Config, size: int) -> Array:
    """What each prediction for an input of `size` is relative to, in the order of `flatten`.

    [predictions, 6]: its cell's corner x and y, its anchor's width and height, stride and reach.
    """
    anchors = np.reshape(config.anchor_sizes, (len(config.strides), -1, 2))
    scales = []
    for i, stride in enumerate(config.strides):
        corners = np.arange(0, size, stride)
        scale = np.empty((len(corners), len(corners), anchors.shape[1], 6), np.float32)
        scale[..., 0], scale[..., 1] = corners[:, None], corners[:, None, None]
        scale[..., 2:4] = anchors[i]
        scale[..., 4:] = stride, _reach(config, i)
        scales.append(scale.reshape(-1, 6))
    return np.concatenate(scales)


def flatten(outputs: Tensor, config: Config) -> Tensor:
    """A network's outputs as one tensor, [batch, predictions, 5 + classes]."""
    per_cell, parts = config.anchors_per_scale, []
    for output in outputs if isinstance(outputs, list | tuple) else [outputs]:
        _, rows, columns, channels = output.shape
        parts.append(ops.reshape(output, (-1, rows * columns * per_cell, channels // per_cell)))
    return ops.concatenate(parts, axis=1)


def decode_boxes(raw: Tensor, prior: Tensor) -> Tensor:
    """[..., 5 + classes] and [..., 6] to boxes in input pixels, [..., 4]."""
    stride, reach = prior[..., 4:5], prior[..., 5:6]
    centre = prior[..., 0:2] + ((ops.sigmoid(raw[..., 0:2]) - 0.5) * reach + 0.5) * stride
    half = ops.exp(ops.minimum(raw[..., 2:4], MAX_LOG_SIZE)) * (prior[..., 2:4] / 2)
    return ops.concatenate([centre - half, centre + half], axis=-1)


def encode_boxes(boxes: Tensor, prior: Tensor) -> tuple[Tensor, Tensor]:
    """The sigmoid offsets and the log sizes that decode to `boxes`, each [..., 2]."""
    stride, reach = prior[..., 4:5], prior[..., 5:6]
    centre, size = (boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2]
    offset = ((centre - prior[..., 0:2]) / stride - 0.5) / reach + 0.5
    return offset, ops.log(ops.maximum(size, 1e-3) / prior[..., 2:4])


def has_softmax(config: Config) -> bool:
    return config.network == "yolov2"


def class_probabilities(raw: Tensor, config: Config) -> Tensor:
    logits = raw[..., 5:]
    if has_softmax(config):
        return ops.exp(ops.log_softmax(logits, axis=-1))
    return ops.sigmoid(logits)


def decode(outputs: Tensor, config: Config) -> tuple[Tensor, Tensor]:
    """Boxes, [batch, predictions, 4], and their scores, [batch, predictions, classes]."""
    raw = flatten(outputs, config)
    scores = ops.sigmoid(raw[..., 4:5]) * class_probabilities(raw, config)
    return decode_boxes(raw, priors(config, config.image_size)), scores


def to_input(pixels: Tensor) -> Tensor:
    """uint8 RGB to the network's range."""
    return ops.cast(pixels, "float32") * (1 / 255)
