"""The box gradient of Darknet's [yolo] layer, for GIoU and CIoU.

Darknet has no box loss to differentiate. It writes a direction by hand, which is the IoU's
derivative only in part, and applies it to the logits. These functions give that direction before
its scaling, for the centre and for the size. Everything is [..., 2], for x and y, in shares of the
image's side.
"""

import math
from typing import NamedTuple

from keras import ops

from yolo_rs.networks.layers import Tensor

_TINY = 1e-20


class Box(NamedTuple):
    low: Tensor
    high: Tensor

    @property
    def sides(self) -> Tensor:
        return self.high - self.low


def _other_axis(x: Tensor) -> Tensor:
    return ops.stack([x[..., 1], x[..., 0]], axis=-1)


def _product(x: Tensor) -> Tensor:
    return x[..., :1] * x[..., 1:]


class _Pair:
    """A prediction and its true box. Lists hold the low edges' value and then the high edges'."""

    def __init__(self, box: Box, truth: Box) -> None:
        # Darknet does not clip this at 0.
        shared = ops.minimum(box.high, truth.high) - ops.maximum(box.low, truth.low)
        self.hull = ops.maximum(box.high, truth.high) - ops.minimum(box.low, truth.low)
        self.overlap = _product(shared)
        self.union = _product(box.sides) + _product(truth.sides) - self.overlap
        self.touches = ops.cast(ops.min(shared, axis=-1, keepdims=True) > 0, "float32")
        inside = [ops.cast(x, "float32") for x in (box.low > truth.low, box.high < truth.high)]
        self.outside = [
            ops.cast(x, "float32") for x in (box.low < truth.low, box.high > truth.high)
        ]
        # Derivatives, as an edge moves outwards.
        d_overlap = [_other_axis(shared) * edge for edge in inside]
        self.d_union = [_other_axis(box.sides) - d for d in d_overlap]
        self.d_iou = [
            self.touches * (self.union * d_i - self.overlap * d_u) / (self.union**2 + _TINY)
            for d_i, d_u in zip(d_overlap, self.d_union, strict=True)
        ]


def giou_direction(box: Box, truth: Box) -> tuple[Tensor, Tensor]:
    pair = _Pair(box, truth)
    area = _product(pair.hull)
    low, high = (
        d_iou + (area * d_union - pair.union * _other_axis(pair.hull) * outside) / (area**2 + _TINY)
        for d_iou, d_union, outside in zip(pair.d_iou, pair.d_union, pair.outside, strict=True)
    )
    return high - low, high + low


def ciou_direction(box: Box, truth: Box) -> tuple[Tensor, Tensor]:
    pair = _Pair(box, truth)
    (low, high), (low_outside, high_outside) = pair.d_iou, pair.outside
    apart = (truth.low + truth.high - box.low - box.high) / 2
    distance, diagonal = (ops.sum(x**2, axis=-1, keepdims=True) for x in (apart, pair.hull))
    pull = pair.hull * distance / (diagonal**2 + _TINY)
    centre = 2 * apart / (diagonal + _TINY) - 2 * pull * (high_outside - low_outside)

    wanted, aspect = (
        ops.arctan(b.sides[..., :1] / (b.sides[..., 1:] + _TINY)) for b in (truth, box)
    )
    misshapen = 4 / math.pi**2 * (wanted - aspect) ** 2
    alpha = misshapen / (1 - pair.overlap / (pair.union + _TINY) + misshapen + 1e-6)
    reshape = 8 / math.pi**2 * (wanted - aspect) * _other_axis(box.sides) * ops.array([1.0, -1.0])
    return high - low + centre, high + low + pull * (high_outside + low_outside) + alpha * reshape
