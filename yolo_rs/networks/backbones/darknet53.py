"""Darknet53, YOLOv3's backbone, with the dense blocks of Xu and Wu (Sensors 2020)."""

from keras import layers

from yolo_rs.networks.blocks import (
    conv_block,
    residual_units,
    scaled,
)
from yolo_rs.networks.layers import Tensor


def dense_block(x: Tensor, growth: int, name: str) -> Tensor:
    """Four layers that each see every earlier output (Table 2)."""
    for i in range(4):
        y = conv_block(x, growth // 2, 1, f"{name}_{i}_reduce")
        y = conv_block(y, growth, 3, f"{name}_{i}_grow")
        x = layers.Concatenate(name=f"{name}_{i}")([x, y])
    return x


def build(images: Tensor, width: float, dense1: bool, dense2: bool) -> dict[int, Tensor]:
    """Table 1, or with both dense blocks Table 2. Returns each stage's output by its stride."""

    def stage(x: Tensor, number: int, filters: int, units: int, dense: bool = False) -> Tensor:
        x = conv_block(x, scaled(filters, width), 3, f"stage{number}_down", stride=2)
        x = residual_units(x, 4 if dense else units, f"stage{number}_res")
        return dense_block(x, scaled(filters // 4, width), f"stage{number}_dense") if dense else x

    x = conv_block(images, scaled(32, width), 3, "stem")
    c2 = stage(x, 1, filters=64, units=1)
    c4 = stage(c2, 2, filters=128, units=2)
    c8 = stage(c4, 3, filters=256, units=8, dense=dense1)
    c16 = stage(c8, 4, filters=512, units=8, dense=dense2)
    c32 = stage(c16, 5, filters=1024, units=4)
    return {4: c4, 8: c8, 16: c16, 32: c32}
