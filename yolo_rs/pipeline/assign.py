"""Chooses the predictions that answer for each box."""

from typing import NamedTuple

import numpy as np
from keras import ops

from yolo_rs.config import Config
from yolo_rs.networks.layers import Tensor

# Boxes are padded to one of these counts, so that none is dropped and XLA compiles few shapes.
BOX_COUNTS = tuple(128 * 8**i for i in range(6))


class Targets(NamedTuple):
    """What the loss needs of an image. A batch has one more axis in front."""

    boxes: Tensor  # [n, 4]
    classes: Tensor  # [n]
    slots: Tensor  # [n, slots]: each anchor's prediction in the cell or cells at the box's centre.
    weights: Tensor  # [n, slots]: 1 where that prediction answers for the box.


def slots_per_box(config: Config) -> int:
    return len(config.anchor_sizes) * config.cells_per_box


def _slots(boxes: Tensor, config: Config) -> tuple[Tensor, Tensor, int]:
    """The predictions that may answer for each box, as indices, [n, anchors, cells].

    Also returns how far each one's cell is from the box's centre, and how many predictions exist.
    """
    per_cell = config.anchors_per_scale
    cells = config.train_size // np.array(config.strides)
    counts = cells**2 * per_cell
    first = ((np.cumsum(counts) - counts)[:, None] + np.arange(per_cell)).astype(np.int32)
    stride = np.repeat(config.strides, per_cell).astype(np.float32)[:, None]
    side = np.repeat(cells, per_cell).astype(np.int32)[:, None]
    # [n, x and y, anchors, cells], in cells. Half a cell each way reaches the four nearest.
    centre = (boxes[:, :2] + boxes[:, 2:])[:, :, None, None] / 2 / stride
    steps = (
        [[-0.5, 0.5, -0.5, 0.5], [-0.5, -0.5, 0.5, 0.5]] if config.cells_per_box > 1 else [[0], [0]]
    )
    # A centre exactly on the far edge belongs to the last cell.
    cell = ops.minimum(ops.cast(centre + np.array(steps, np.float32)[:, None], "int32"), side - 1)
    distance = ops.sum(ops.abs(ops.cast(cell, "float32") + 0.5 - centre), axis=1)
    slots = (cell[:, 1] * side + cell[:, 0]) * per_cell + first.reshape(-1, 1)
    return slots, distance, int(counts.sum())


def _shape_iou(boxes: Tensor, config: Config) -> Tensor:
    anchors = np.array(config.anchor_sizes, np.float32)
    size = (boxes[:, 2:] - boxes[:, :2])[:, None]
    shared = ops.prod(ops.minimum(size, anchors), axis=-1)
    return shared / (ops.prod(size, axis=-1) + anchors.prod(axis=1) - shared)


def assign(boxes: Tensor, classes: Tensor, config: Config) -> Targets:
    """Gives each box its best free anchor, and any free one above `assign_iou`.

    Where boxes want the same prediction, the better fit gets it and the other tries its next best.
    """
    slots, distance, total = _slots(boxes, config)
    shape = _shape_iou(boxes, config)[:, :, None]
    fit, near = shape, shape > config.assign_iou
    if config.cells_per_box > 1:
        fit = shape * (1 - distance / 4)
        near |= shape == ops.max(shape, axis=1, keepdims=True)
    near = ops.broadcast_to(near, ops.shape(slots))
    slots, fit, near = (ops.reshape(x, (-1, slots_per_box(config))) for x in (slots, fit, near))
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
    chosen, _ = claim(taught & ~taken & near, chosen, taken)
    return Targets(boxes, classes, slots, ops.cast(chosen, "float32"))
