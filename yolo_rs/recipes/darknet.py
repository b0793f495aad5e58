"""The losses of YOLOv3, and of YOLOv4 and RepDarkNet, with Darknet's assignment."""

import dataclasses
from collections.abc import Callable

from keras import ops

from yolo_rs.networks.layers import Tensor
from yolo_rs.recipes.box_losses import Corners
from yolo_rs.recipes.losses import Batch, Recipe, cross_entropy

# Darknet's iou_normalizer of 0.07 scales a hand-written gradient and does not carry over.
IOU_WEIGHT = 5.0


class YoloV3(Recipe):
    IGNORED_BOX_IOU = 0.7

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

    def box_loss(self, batch: Batch) -> Tensor:
        return IOU_WEIGHT * (1 - self.overlap(batch.predicted, batch.truth))
