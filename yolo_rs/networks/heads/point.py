"""A head for points. Each stands as a square of the anchors' size, for the loss and for NMS."""

import numpy as np
from keras import ops

from yolo_rs.networks.heads import upright
from yolo_rs.networks.heads.upright import Logits
from yolo_rs.networks.layers import Tensor
from yolo_rs.spec import Head

# Points have no size, so one scale serves: that on which a square is about this many cells wide.
CELLS_PER_SQUARE = 3


class Coder(upright.Coder):
    BOX_CHANNELS = 2

    def __init__(self, head: Head) -> None:
        self._side = side = head.anchors[0][0]
        self._scale = i = int(
            np.abs(np.log(side / CELLS_PER_SQUARE / np.array(head.strides))).argmin()
        )
        anchors = ((side, side),) * head.anchors_per_scale
        super().__init__(
            head._replace(strides=(head.strides[i],), anchors=anchors, scale_xy=(head.scale_xy[i],))
        )

    def used(self, outputs: list[Tensor]) -> list[Tensor]:
        return [outputs[self._scale]]

    def split(self, raw: Tensor) -> Logits:
        return Logits(raw[..., 0:2], ops.zeros_like(raw[..., 0:2]), raw[..., 2], raw[..., 3:])

    def unturned(self, rows: Tensor) -> Tensor:
        centre = (rows[..., 4:6] + rows[..., 8:10]) / 2
        return ops.concatenate([centre - self._side / 2, centre + self._side / 2], axis=-1)
