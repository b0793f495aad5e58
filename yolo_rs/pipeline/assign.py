"""Chooses the predictions that answer for each box."""

from typing import NamedTuple

import numpy as np
from keras import ops

from yolo_rs.config import Config
from yolo_rs.networks.layers import Tensor


class Targets(NamedTuple):
    """What the loss needs of an image. A batch has one more axis in front."""

    boxes: Tensor  # [n, 4]
    classes: Tensor  # [n]
    slots: Tensor  # [n, anchors]: each anchor's prediction in the cell of the box's centre.
    weights: Tensor  # [n, anchors]: 1 where that prediction answers for the box.


def _slots(boxes: Tensor, config: Config) -> tuple[Tensor, int]:
    """Indices into the flattened predictions, [n, anchors], and how many predictions there are."""
    per_cell = config.anchors_per_scale
    cells = config.image_size // np.array(config.strides)
    counts = cells**2 * per_cell
    first = (np.cumsum(counts) - counts)[:, None] + np.arange(per_cell)
    stride, side = np.repeat(config.strides, per_cell), np.repeat(cells, per_cell).astype(np.int32)
    centre = (boxes[:, :2, None] + boxes[:, 2:, None]) / 2
    # A centre exactly on the far edge belongs to the last cell.
    cell = ops.minimum(ops.cast(centre / stride.astype(np.float32), "int32"), side - 1)
    slots = (cell[:, 1] * side + cell[:, 0]) * per_cell + first.ravel().astype(np.int32)
    return slots, int(counts.sum())


def _shape_iou(boxes: Tensor, config: Config) -> Tensor:
    anchors = np.array(config.anchor_sizes, np.float32)
    size = (boxes[:, 2:] - boxes[:, :2])[:, None]
    shared = ops.prod(ops.minimum(size, anchors), axis=-1)
    return shared / (ops.prod(size, axis=-1) + anchors.prod(axis=1) - shared)


def assign(boxes: Tensor, classes: Tensor, config: Config) -> Targets:
    """Gives each box its best free anchor, and any free one above `assign_iou`.

    Where boxes want the same prediction, the better fit gets it and the other tries its next best.
    """
    slots, total = _slots(boxes, config)
    fit = _shape_iou(boxes, config)
    taught = (classes >= 0)[:, None]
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
        return taught & ~taken & ~ops.any(chosen, axis=1, keepdims=True)

    def next_round(chosen: Tensor, taken: Tensor) -> tuple[Tensor, Tensor]:
        available = still_open(chosen, taken)
        favourite = ops.argmax(ops.where(available, fit, -1.0), axis=1)
        wanted = available & (favourite[:, None] == ops.arange(fit.shape[1], dtype="int32"))
        return claim(wanted, chosen, taken)

    nothing = ops.zeros_like(slots, "bool")
    chosen, taken = ops.while_loop(
        lambda *state: ops.any(still_open(*state)), next_round, (nothing, nothing)
    )
    if config.assign_iou < 1:
        chosen, _ = claim(taught & ~taken & (fit > config.assign_iou), chosen, taken)
    return Targets(boxes, classes, slots, ops.cast(chosen, "float32"))
