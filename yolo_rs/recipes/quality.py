"""The fast recipe: many positives for each box, GIoU, and objectness that predicts the IoU.

The objectness term is the quality focal loss (Li et al., 2020): cross-entropy with the IoU as its
target, times the squared error, so that the many easy negatives count for little.
"""

import dataclasses

from keras import ops

from yolo_rs.networks.layers import Tensor
from yolo_rs.recipes import assignment
from yolo_rs.recipes.assignment import Targets
from yolo_rs.recipes.box_losses import giou
from yolo_rs.recipes.losses import Batch, Recipe, cross_entropy

# What one object weighs in each term, where one negative weighs 1.
BOX_WEIGHT, OBJECT_WEIGHT, CLASS_WEIGHT = 5.0, 24.0, 3.0
# Added to the focal factor. Without it, background keeps scores that NMS has to wade through.
FOCAL_FLOOR = 0.2
# In an image with n objects, each weighs n to the minus this power.
CROWD_POWER = 0.35
# The box term weighs a positive by its IoU to this power, as task-aligned assignment does.
MERIT_POWER = 3


def focal(target: Tensor, logit: Tensor) -> Tensor:
    return cross_entropy(target, logit) * (ops.square(target - ops.sigmoid(logit)) + FOCAL_FLOOR)


def _shares(batch: Batch, merits: Tensor) -> Tensor:
    """Each object's weight, shared among its positives in proportion to their merits."""
    objects = ops.sum(ops.max(batch.weights, axis=2, keepdims=True), axis=1, keepdims=True)
    merits = batch.weights * merits
    total = ops.sum(merits, axis=2, keepdims=True) + 1e-20
    return ops.maximum(objects, 1) ** -CROWD_POWER * merits / total


@dataclasses.dataclass(frozen=True)
class Quality(Recipe):
    box_gain: float

    CELLS = assignment.FOUR_NEAREST

    def assign(self, boxes: Tensor, classes: Tensor) -> Targets:
        """The four nearest cells, on the anchor of best shape and on any other of near size."""
        options = self.candidates(boxes)
        shape = options.shape_iou
        near = (shape > self.assign_iou) | (shape == ops.max(shape, axis=1, keepdims=True))
        return assignment.settle(boxes, classes, options, shape * (1 - options.distance / 4), near)

    def _box_term(self, batch: Batch, losses: Tensor) -> Tensor:
        # Of an object's positives, those that predict it best are the ones that NMS keeps.
        shares = _shares(batch, (batch.iou + 1e-3) ** MERIT_POWER)
        return self.box_gain * BOX_WEIGHT * batch.over_positives(losses * shares)

    def angle_term(self, batch: Batch, losses: Tensor) -> Tensor:
        return self._box_term(batch, losses)

    def terms(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        shares = _shares(batch, 1.0)
        objectness = OBJECT_WEIGHT * focal(batch.iou, batch.positives.objectness)
        return (
            self._box_term(batch, 1 - giou(batch.aligned, batch.truth)),
            batch.over_positives(objectness * shares)
            + batch.over_negatives(focal(0.0, batch.all.objectness)),
            batch.over_positives(CLASS_WEIGHT * batch.class_loss * shares),
        )
