"""Darknet19, YOLOv2's backbone."""

from keras import layers

from yolo_rs.networks.blocks import alternating, conv_block, scaled
from yolo_rs.networks.layers import Tensor


def build(images: Tensor, width: float) -> dict[int, Tensor]:
    def stage(x: Tensor, number: int, filters: int, pairs: int) -> Tensor:
        x = layers.MaxPooling2D(2, name=f"stage{number}_pool")(x)
        x = conv_block(x, scaled(filters, width), 3, f"stage{number}_entry")
        return alternating(x, scaled(filters, width), 2 * pairs, f"stage{number}")

    x = conv_block(images, scaled(32, width), 3, "stem")
    x = stage(x, 1, filters=64, pairs=0)
    x = stage(x, 2, filters=128, pairs=1)
    x = stage(x, 3, filters=256, pairs=1)
    c16 = stage(x, 4, filters=512, pairs=2)
    return {16: c16, 32: stage(c16, 5, filters=1024, pairs=2)}
