"""What the recipes share. Each term of a loss is a sum over one image and a mean over the batch."""

import dataclasses
from typing import ClassVar

from keras import ops

from yolo_rs import backend
from yolo_rs.networks.heads.upright import Coder, Logits
from yolo_rs.networks.layers import Tensor
from yolo_rs.recipes import assignment
from yolo_rs.recipes.assignment import CROWD_REGION, UNLABELLED, Targets
from yolo_rs.recipes.box_losses import Corners, iou_and_union

TERMS = ("loss/box", "loss/object", "loss/class")
ANGLE_WEIGHT = 5.0


def cross_entropy(target: Tensor, logit: Tensor) -> Tensor:
    return ops.softplus(logit) - target * logit


def overlaps_any(
    predicted: Tensor,
    boxes: Tensor,
    limits: Tensor,
    classes: Tensor,
    eligible: Tensor = True,
    guesses: Tensor = -1,
) -> Tensor:
    """Which predictions pass a box's limit of IoU, or lie mostly in a crowd: [batch, predictions].

    An object counts only for the `eligible` predictions, and an ignored box for all.
    Where a class is not labelled, it is as if a crowd lay there for the predictions that `guesses`
    says are of that class.

    On TensorFlow it goes box by box, as far as the last that counts, so memory does not grow with
    their number. JAX fuses all boxes into one pass, where a loop would wait for the GPU each time.
    """
    corners = ops.unstack(ops.stop_gradient(predicted), 4, axis=-1)
    own_area = (corners[2] - corners[0]) * (corners[3] - corners[1])

    def overlaps(box: Tensor, limit: Tensor, kind: Tensor) -> Tensor:
        iou, union = iou_and_union(corners, ops.unstack(box, 4, axis=-1))
        is_crowd = (kind == CROWD_REGION) | ((kind <= UNLABELLED) & (kind == UNLABELLED - guesses))
        is_near = (iou > limit) & (kind > UNLABELLED) & ((kind < 0) | eligible)
        return is_near | (is_crowd & (2 * iou * union > own_area))

    by_box = [ops.swapaxes(x, 0, 1)[:, :, None] for x in (boxes, limits, classes)]
    if not backend.ON_TENSORFLOW:
        return ops.any(overlaps(*by_box), axis=0)
    numbers = ops.arange(1, ops.shape(boxes)[1] + 1, dtype="int32")
    return ops.fori_loop(
        0,
        ops.max(ops.where((boxes[..., 2] > 0) & (limits < 1), numbers, 0)),
        lambda i, found: found | overlaps(*(ops.take(x, i, axis=0) for x in by_box)),
        ops.zeros_like(corners[0], "bool"),
    )


def _turned_back(boxes: Corners, truth: Corners, axis: Tensor) -> Corners:
    """Moves each box so that its offset from the truth is counted along the truth's own axes."""
    x, y = ((boxes[i] + boxes[i + 2] - truth[i] - truth[i + 2]) / 2 for i in range(2))
    cos, sin = axis[..., 0], axis[..., 1]
    moves = x * cos + y * sin - x, y * cos - x * sin - y
    return [edge + moves[i % 2] for i, edge in enumerate(boxes)]


class Batch:
    """A batch's predictions beside its targets. What is by positive is [batch, n, candidates]."""

    def __init__(self, recipe: "Recipe", raw: Tensor, targets: Targets) -> None:
        coder, (size, predictions, channels) = recipe.coder, raw.shape
        priors = ops.convert_to_tensor(coder.priors(recipe.size))
        slots = targets.slots + (ops.arange(size, dtype="int32") * predictions)[:, None, None]
        prior, rows = ops.take(priors, targets.slots, axis=0), targets.boxes[:, :, None]
        self.size, self.weights, self.all = size, targets.weights, coder.split(raw)
        positives = coder.split(ops.take(ops.reshape(raw, (-1, channels)), slots, axis=0))
        self.positives, self.angle = coder.facing(positives, prior, rows)
        boxes = coder.unturned(rows)
        self.predicted = ops.unstack(coder.decode_boxes(self.positives, prior), 4, axis=-1)
        self.truth = ops.unstack(boxes, 4, axis=-1)
        # The predictions as they overlap the truth, once both are turned upright together.
        self.aligned, fit = self.predicted, 1.0
        if self.angle:
            self.aligned, fit = (
                _turned_back(self.predicted, self.truth, self.angle.axis),
                self.angle.fit,
            )
        self.iou = ops.stop_gradient(iou_and_union(self.aligned, self.truth)[0] * fit)

        self.offset, log_size = coder.encode_boxes(boxes, prior)
        self.offset_error = ops.sum(
            ops.square(ops.sigmoid(self.positives.centre) - self.offset), axis=-1
        )
        self.size_error = ops.sum(ops.square(self.positives.log_size - log_size), axis=-1)
        logits = self.positives.classes
        self.one_hot = ops.cast(
            targets.classes[:, :, None, None] == ops.arange(logits.shape[-1]), "float32"
        )
        if coder.head.softmax:
            self.class_loss = -ops.sum(self.one_hot * ops.log_softmax(logits, axis=-1), axis=-1)
        else:
            self.class_loss = ops.sum(cross_entropy(self.one_hot, logits), axis=-1)

        uses = ops.segment_sum(ops.ravel(self.weights), ops.ravel(slots), size * predictions)
        limits = ops.where(targets.classes < 0, recipe.IGNORED_BOX_IOU, recipe.ignore_iou)
        ignored = overlaps_any(
            coder.decode_boxes(self.all, priors),
            targets.boxes[..., :4],
            limits,
            targets.classes,
            recipe.may_ignore(self.all),
            ops.argmax(self.all.classes, axis=-1),
        )
        self._negative = ~ignored & (ops.reshape(uses, (size, predictions)) == 0)

    def over_positives(self, values: Tensor) -> Tensor:
        return ops.sum(ops.where(self.weights > 0, values * self.weights, 0.0)) / self.size

    def over_negatives(self, values: Tensor) -> Tensor:
        return ops.sum(ops.where(self._negative, values, 0.0)) / self.size


@dataclasses.dataclass(frozen=True)
class Recipe:
    """A subclass gives `terms`, and `assign` too unless it is Darknet's."""

    coder: Coder
    size: int  # The side of a training image.
    assign_iou: float  # Every anchor above this shape IoU is a positive too.
    ignore_iou: float  # Above this IoU with an object, a prediction is no negative.

    IGNORED_BOX_IOU: ClassVar[float] = 0.5  # The same, for a difficult or cut box.
    CELLS: ClassVar[tuple[tuple[float, ...], ...]] = assignment.OWN_CELL

    @property
    def candidates_per_box(self) -> int:
        return len(self.coder.head.anchors) * len(self.CELLS[0])

    def candidates(self, boxes: Tensor) -> assignment.Candidates:
        coder = self.coder
        return assignment.candidates(coder.unturned(boxes), coder.head, self.size, self.CELLS)

    def assign(self, boxes: Tensor, classes: Tensor) -> Targets:
        """The anchor of best shape over all scales, in the cell that holds the box's centre."""
        options = self.candidates(boxes)
        return assignment.settle(
            boxes, classes, options, options.shape_iou, options.shape_iou > self.assign_iou
        )

    def may_ignore(self, logits: Logits) -> Tensor:
        """Which predictions `ignore_iou` applies to."""
        return True

    def angle_term(self, batch: Batch, losses: Tensor) -> Tensor:
        """For oriented boxes, from each positive's loss."""
        return ANGLE_WEIGHT * batch.over_positives(losses)

    def terms(self, batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
        """The box, objectness and class terms."""
        raise NotImplementedError
