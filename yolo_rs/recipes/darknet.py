"""The losses of YOLOv3, and of YOLOv4 and RepDarkNet, with Darknet's assignment."""

import dataclasses
from collections.abc import Callable

from keras import ops

from yolo_rs.networks.heads.upright import MAX_LOG_SIZE, Logits
from yolo_rs.networks.layers import Tensor
from yolo_rs.recipes.box_losses import Corners
from yolo_rs.recipes.darknet_boxes import Box
from yolo_rs.recipes.losses import Batch, Recipe, cross_entropy

# YOLOv4's iou_normalizer and max_delta, which scale and then clip its box gradient.
IOU_NORMALIZER, MAX_DELTA = 0.07, 5.0
# A prediction near an object is ignored only if one of its class probabilities is above this.
IGNORE_CLASS_PROBABILITY = 0.25


class YoloV3(Recipe):
    IGNORED_BOX_IOU = 0.7

    def may_ignore(self, logits: Logits) -> Tensor:
        return ops.sigmoid(ops.max(logits.classes, axis=-1)) > IGNORE_CLASS_PROBABILITY

    def box_loss(self, batch: Batch) -> Tensor:
        """Cross-entropy on the centre, squared error on the log size. A small box weighs more."""
        xmin, ymin, xmax, ymax = batch.truth
        centre = ops.sum(cross_entropy(batch.offset, batch.positives.centre), axis=-1)
        return (2 - (xmax - xmin) * (ymax - ymin) / self.size**2) * (centre + batch.size_error / 2)

    def terms(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        objectness = batch.over_positives(cross_entropy(1.0, batch.positives.objectness))
        objectness += batch.over_negatives(ops.softplus(batch.all.objectness))
        return (
            batch.over_positives(self.box_loss(batch)),
            objectness,
            batch.over_positives(batch.class_loss),
        )


@dataclasses.dataclass(frozen=True)
class YoloV4(YoloV3):
    overlap: Callable[[Corners, Corners], Tensor]  # YOLOv4's CIoU, or RepDarkNet's GIoU.
    direction: Callable[[Box, Box], tuple[Tensor, Tensor]]  # Darknet's gradient for it.

    def box_loss(self, batch: Batch) -> Tensor:
        """Its value is 1 − the overlap, to be watched. Its gradient is Darknet's own."""
        logits = batch.positives
        box, truth = (
            Box(ops.stack(c[:2], axis=-1) / self.size, ops.stack(c[2:], axis=-1) / self.size)
            for c in (batch.predicted, batch.truth)
        )
        centre, size = self.direction(box, truth)
        size *= ops.exp(ops.minimum(logits.log_size, MAX_LOG_SIZE))
        delta = ops.clip(
            IOU_NORMALIZER * ops.concatenate([centre, size], -1), -MAX_DELTA, MAX_DELTA
        )
        # This term is 0, and its derivative by the logits is minus `delta`.
        raw = ops.concatenate([logits.centre, logits.log_size], axis=-1)
        pull = ops.sum(ops.stop_gradient(delta) * (ops.stop_gradient(raw) - raw), axis=-1)
        return ops.stop_gradient(1 - self.overlap(batch.predicted, batch.truth)) + pull
