"""The losses: the first paper's, YOLOv3's, YOLOv4's with CIoU or GIoU, and the fast recipe's.

Each term is a sum over one image and a mean over the batch.
"""

import math

from keras import ops

from yolo_rs.config import Config
from yolo_rs.networks import decoding
from yolo_rs.networks.layers import Tensor
from yolo_rs.pipeline.assign import Targets
from yolo_rs.pipeline.augment import CROWD_REGION

LAMBDA_COORD, LAMBDA_NOOBJ = 5.0, 0.5
# Darknet's iou_normalizer of 0.07 scales a hand-written gradient and does not carry over.
IOU_WEIGHT = 5.0
# The fast recipe: in an image with n objects, each weighs n to the minus this power.
CROWD_POWER = 0.35
TERMS = ("loss/box", "loss/object", "loss/class")
_EPSILON = 1e-7

Corners = list[Tensor]  # xmin, ymin, xmax and ymax apart, which XLA vectorises best.


def _cross_entropy(target: Tensor, logit: Tensor) -> Tensor:
    return ops.softplus(logit) - target * logit


def _iou_and_union(a: Corners, b: Corners) -> tuple[Tensor, Tensor]:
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
    (iou, union), (width, height) = _iou_and_union(a, b), _hull(a, b)
    return iou - 1 + union / (width * height + _EPSILON)


def ciou(a: Corners, b: Corners) -> Tensor:
    """IoU, less the distance between the centres and the difference in shape."""
    (iou, _), (width, height) = _iou_and_union(a, b), _hull(a, b)
    apart = ops.square(a[0] + a[2] - b[0] - b[2]) + ops.square(a[1] + a[3] - b[1] - b[3])
    slope_a, slope_b = (ops.arctan((c[2] - c[0]) / (c[3] - c[1] + _EPSILON)) for c in (a, b))
    shape = 4 / math.pi**2 * ops.square(slope_a - slope_b)
    alpha = ops.stop_gradient(shape / (1 - iou + shape + _EPSILON))
    return iou - apart / 4 / (ops.square(width) + ops.square(height) + _EPSILON) - alpha * shape


def best_iou(predicted: Tensor, boxes: Tensor, crowds: Tensor) -> Tensor:
    """Each prediction's highest IoU with a box of its image, [batch, predictions].

    One that lies mostly inside a box that `crowds` marks gets 1, as scoring ignores it too.

    It goes box by box, as far as the last real one, so memory does not grow with their number.
    """
    corners = ops.unstack(ops.stop_gradient(predicted), 4, axis=-1)
    own_area = (corners[2] - corners[0]) * (corners[3] - corners[1])
    numbers = ops.arange(1, ops.shape(boxes)[1] + 1, dtype="int32")
    last = ops.max(ops.where(boxes[..., 2] > 0, numbers, 0))

    def include(i: Tensor, best: Tensor) -> Tensor:
        box = ops.unstack(ops.take(boxes, i, axis=1)[:, None], 4, axis=-1)
        iou, union = _iou_and_union(corners, box)
        in_crowd = ops.take(crowds, i, axis=1)[:, None] & (2 * iou * union > own_area)
        return ops.maximum(best, ops.where(in_crowd, 1.0, iou))

    return ops.stop_gradient(ops.fori_loop(0, last, include, ops.zeros_like(corners[0])))


def detection_loss(raw: Tensor, targets: Targets, config: Config) -> dict[str, Tensor]:
    """The three TERMS, and figures to watch beside them, for `raw` from `decoding.flatten`."""
    priors = ops.convert_to_tensor(decoding.priors(config, config.train_size))
    batch, predictions, channels = raw.shape
    slots = targets.slots + (ops.arange(batch, dtype="int32") * predictions)[:, None, None]

    def total(per_slot: Tensor) -> Tensor:
        return ops.sum(ops.where(targets.weights > 0, per_slot * targets.weights, 0.0)) / batch

    # The predictions that may answer for each box: [batch, n, slots, ...].
    answer = ops.take(ops.reshape(raw, (-1, channels)), slots, axis=0)
    prior, boxes = ops.take(priors, targets.slots, axis=0), targets.boxes[:, :, None]
    found = ops.unstack(decoding.decode_boxes(answer, prior), 4, axis=-1)
    truth = ops.unstack(boxes, 4, axis=-1)
    offset, log_size = decoding.encode_boxes(boxes, prior)
    offset_error = ops.sum(ops.square(ops.sigmoid(answer[..., 0:2]) - offset), axis=-1)
    size_error = ops.sum(ops.square(answer[..., 2:4] - log_size), axis=-1)

    if config.loss == "squared":
        box = LAMBDA_COORD * (offset_error + size_error) / 2
    elif config.loss == "yolov3":
        share = (truth[2] - truth[0]) * (truth[3] - truth[1]) / config.train_size**2
        centring = ops.sum(_cross_entropy(offset, answer[..., 0:2]), axis=-1)
        box = (2 - share) * (centring + size_error / 2)
    else:
        box = IOU_WEIGHT * (1 - (ciou if config.loss == "ciou" else giou)(found, truth))

    wanted = ops.cast(targets.classes[:, :, None, None] == ops.arange(channels - 5), "float32")
    if decoding.has_softmax(config):
        classes = -ops.sum(wanted * ops.log_softmax(answer[..., 5:], axis=-1), axis=-1)
    else:
        classes = ops.sum(_cross_entropy(wanted, answer[..., 5:]), axis=-1)

    answers = ops.segment_sum(ops.ravel(targets.weights), ops.ravel(slots), batch * predictions)
    # Near an untaught box nothing is background, even if the recipe ignores nothing else.
    shields, threshold = targets.boxes, config.ignore_iou
    if threshold == 1:
        shields, threshold = ops.where(targets.classes[..., None] < 0, shields, 0.0), 0.5
    far = (
        best_iou(decoding.decode_boxes(raw, priors), shields, targets.classes == CROWD_REGION)
        <= threshold
    )
    background = far & (ops.reshape(answers, (batch, predictions)) == 0)

    def over_background(per_prediction: Tensor) -> Tensor:
        return ops.sum(ops.where(background, per_prediction, 0.0)) / batch

    # Darknet applies each error to the logit, which is the gradient of cross-entropy. The squared
    # errors that the paper prints do not train, and are only reported.
    noobj = LAMBDA_NOOBJ if config.loss == "squared" else 1.0
    iou = ops.stop_gradient(_iou_and_union(found, truth)[0])
    if config.loss == "quality":
        # Each object counts once however many predictions it has, and for less in a crowd.
        shares = ops.maximum(ops.sum(targets.weights, axis=2, keepdims=True), 1)
        crowd = ops.sum(ops.max(targets.weights, axis=2, keepdims=True), axis=1, keepdims=True)
        weight = ops.maximum(crowd, 1) ** -CROWD_POWER
        box, classes = config.box_gain * box * weight / shares, classes * weight / shares
        objectness = total(_cross_entropy(iou, answer[..., 4]) * weight)
    else:
        objectness = total(_cross_entropy(1.0, answer[..., 4]))
    objectness += noobj * over_background(ops.softplus(raw[..., 4]))
    confidence_error = ops.square(ops.sigmoid(answer[..., 4]) - iou)
    class_error = ops.square(decoding.class_probabilities(answer, config) - wanted)
    lost = (targets.classes >= 0) & (ops.sum(targets.weights, axis=-1) == 0)
    return {
        "loss/box": total(box),
        "loss/object": objectness,
        "loss/class": total(classes),
        "paper_error/coord": LAMBDA_COORD * total(offset_error + size_error),
        "paper_error/iou": total(confidence_error)
        + LAMBDA_NOOBJ * over_background(ops.square(ops.sigmoid(raw[..., 4]))),
        "paper_error/cls": total(ops.sum(class_error, axis=-1)),
        "train/boxes_without_anchor_per_image": ops.sum(ops.cast(lost, "float32")) / batch,
    }
