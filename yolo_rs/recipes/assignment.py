"""Label assignment: which predictions are the positives of each box.

A recipe lists each box's candidates and says how well each fits. `settle` then gives every box its
best candidate that no better-fitting box has taken.
"""

from typing import NamedTuple

import numpy as np
from keras import ops

from yolo_rs.networks.layers import Tensor
from yolo_rs.spec import Head

# The class of padding, which is a box of zeros, and of a box that is neither object nor background.
IGNORED = -1
# The class of a box round many objects, inside which nothing is background.
CROWD_REGION = -2
# Less a class's number: the class of a box inside which that class is not labelled.
UNLABELLED = -3
# From a box's centre to the cells that are its candidates, in cells: [x and y, cells].
OWN_CELL, FOUR_NEAREST = ((0,), (0,)), ((-0.5, 0.5, -0.5, 0.5), (-0.5, -0.5, 0.5, 0.5))


class Targets(NamedTuple):
    """What the loss needs of an image. A batch has one more axis in front."""

    boxes: Tensor  # [n, 4], or with corners [n, 12].
    classes: Tensor  # [n]
    slots: Tensor  # [n, candidates]: indices of predictions.
    weights: Tensor  # [n, candidates]: 1 where that prediction is a positive of the box.


class Candidates(NamedTuple):
    """For each box, a prediction for each anchor in each of its cells: [n, anchors, cells]."""

    slots: Tensor
    shape_iou: Tensor  # Of the box and the anchor, if they had one centre.
    distance: Tensor  # From the box's centre to the cell's, in cells.
    predictions: int  # How many the image has in all.


def candidates(
    boxes: Tensor, head: Head, size: int, steps: tuple[tuple[float, ...], ...]
) -> Candidates:
    per_cell, cells = head.anchors_per_scale, size // np.array(head.strides)
    counts = cells**2 * per_cell
    first = ((np.cumsum(counts) - counts)[:, None] + np.arange(per_cell)).astype(np.int32)
    stride = np.repeat(head.strides, per_cell).astype(np.float32)[:, None]
    side = np.repeat(cells, per_cell).astype(np.int32)[:, None]
    centre = (
        (boxes[:, :2] + boxes[:, 2:])[:, :, None, None] / 2 / stride
    )  # [n, x and y, anchors, 1]
    # A centre exactly on the far edge belongs to the last cell.
    cell = ops.minimum(ops.cast(centre + np.array(steps, np.float32)[:, None], "int32"), side - 1)
    cell = ops.maximum(cell, 0)  # An ignored object's centre may lie outside the image.
    distance = ops.sum(ops.abs(ops.cast(cell, "float32") + 0.5 - centre), axis=1)
    slots = (cell[:, 1] * side + cell[:, 0]) * per_cell + first.reshape(-1, 1)

    anchors, sides = np.array(head.anchors, np.float32), (boxes[:, 2:] - boxes[:, :2])[:, None]
    shared = ops.prod(ops.minimum(sides, anchors), axis=-1)
    shape_iou = shared / (ops.prod(sides, axis=-1) + anchors.prod(axis=1) - shared)
    return Candidates(slots, shape_iou[:, :, None], distance, int(counts.sum()))


def settle(
    boxes: Tensor, classes: Tensor, options: Candidates, fit: Tensor, also: Tensor
) -> Targets:
    """Gives each box its free candidate of best `fit`, from 0 to 1, and any free one in `also`.

    Where boxes want the same prediction, the better fit gets it and the other tries its next best.
    """
    slots, total = options.slots, options.predictions
    also, per_box = ops.broadcast_to(also, ops.shape(slots)), slots.shape[1] * slots.shape[2]
    slots, fit, also = (ops.reshape(x, (-1, per_box)) for x in (slots, fit, also))
    is_object = (classes >= 0)[:, None]
    count = ops.shape(boxes)[0]
    # No two boxes have the same rank, so that each contest has one winner.
    rank = (
        ops.cast(fit * 1000, "int32") * count + (count - ops.arange(count, dtype="int32"))[:, None]
    )

    def claim(wanted: Tensor, chosen: Tensor, taken: Tensor) -> tuple[Tensor, Tensor]:
        bids = ops.where(wanted, rank, 0)
        best = ops.take(ops.segment_max(ops.ravel(bids), ops.ravel(slots), total), slots)
        return chosen | (wanted & (bids == best)), taken | (best > 0)

    def still_open(chosen: Tensor, taken: Tensor) -> Tensor:
        return is_object & ~taken & ~ops.any(chosen, axis=1, keepdims=True)

    def next_round(chosen: Tensor, taken: Tensor) -> tuple[Tensor, Tensor]:
        available = still_open(chosen, taken)
        favourite = ops.argmax(ops.where(available, fit, -1.0), axis=1)
        wanted = available & (favourite[:, None] == ops.arange(fit.shape[1], dtype="int32"))
        return claim(wanted, chosen, taken)

    nothing = ops.zeros_like(slots, "bool")
    chosen, taken = ops.while_loop(
        lambda *state: ops.any(still_open(*state)), next_round, (nothing, nothing)
    )
    chosen, _ = claim(is_object & ~taken & also, chosen, taken)
    return Targets(boxes, classes, slots, ops.cast(chosen, "float32"))
