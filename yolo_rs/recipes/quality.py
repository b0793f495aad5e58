"""The fast recipe: many positives for each box, GIoU, and objectness that predicts the IoU."""

import dataclasses

from keras import ops

from yolo_rs.networks.layers import Tensor
from yolo_rs.recipes import assignment
from yolo_rs.recipes.assignment import Targets
from yolo_rs.recipes.box_losses import giou
from yolo_rs.recipes.losses import Batch, Recipe, cross_entropy

BOX_WEIGHT = 5.0
# In an image with n objects, each weighs n to the minus this power.
CROWD_POWER = 0.35


@dataclasses.dataclass(frozen=True)
class Quality(Recipe):
    box_gain: float

    CELLS = assignment.FOUR_NEAREST

    def assign(self, boxes: Tensor, classes: Tensor) -> Targets:
        """The four nearest cells, on the anchor of best shape and on any other of near size."""
        options = assignment.candidates(boxes, self.coder.head, self.size, self.CELLS)
        shape = options.shape_iou
        near = (shape > self.assign_iou) | (shape == ops.max(shape, axis=1, keepdims=True))
        return assignment.settle(boxes, classes, options, shape * (1 - options.distance / 4), near)

    def terms(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        objects = ops.sum(ops.max(batch.weights, axis=2, keepdims=True), axis=1, keepdims=True)
        weight = ops.maximum(objects, 1) ** -CROWD_POWER
        # An object's box and class count once, shared among its positives.
        shares = ops.maximum(ops.sum(batch.weights, axis=2, keepdims=True), 1)
        box = BOX_WEIGHT * (1 - giou(batch.predicted, batch.truth))
        objectness = batch.over_positives(
            cross_entropy(batch.iou, batch.positives.objectness) * weight
        )
        return (
            batch.over_positives(self.box_gain * box * weight / shares),
            objectness + batch.over_negatives(ops.softplus(batch.all.objectness)),
            batch.over_positives(batch.class_loss * weight / shares),
        )
