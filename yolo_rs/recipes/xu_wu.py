"""The first paper's recipe (Xu and Wu, equations 6 to 9), with Darknet's assignment.

The squared errors that it prints do not train. Darknet reports such an error but applies it to the
logit, which is the gradient of cross-entropy. So does this, and the printed errors are only shown.
"""

from keras import ops

from yolo_rs.networks.heads.upright import Coder
from yolo_rs.networks.layers import Tensor
from yolo_rs.recipes.losses import Batch, Recipe, cross_entropy

LAMBDA_COORD, LAMBDA_NOOBJ = 5.0, 0.5


class XuWu(Recipe):
    def terms(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        box = batch.over_positives(LAMBDA_COORD * (batch.offset_error + batch.size_error) / 2)
        objectness = batch.over_positives(cross_entropy(1.0, batch.positives.objectness))
        objectness += LAMBDA_NOOBJ * batch.over_negatives(ops.softplus(batch.all.objectness))
        return box, objectness, batch.over_positives(batch.class_loss)


def printed_errors(batch: Batch, coder: Coder) -> dict[str, Tensor]:
    """The three squared errors as the paper prints them."""
    confidence = batch.over_positives(
        ops.square(ops.sigmoid(batch.positives.objectness) - batch.iou)
    )
    confidence += LAMBDA_NOOBJ * batch.over_negatives(ops.square(ops.sigmoid(batch.all.objectness)))
    classes = ops.square(coder.class_probabilities(batch.positives) - batch.one_hot)
    return {
        "paper_error/coord": LAMBDA_COORD
        * batch.over_positives(batch.offset_error + batch.size_error),
        "paper_error/iou": confidence,
        "paper_error/cls": batch.over_positives(ops.sum(classes, axis=-1)),
    }
