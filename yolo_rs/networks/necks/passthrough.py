"""YOLOv2's neck: one scale, with a passthrough from stride 16."""

from keras import layers

from yolo_rs.networks.blocks import conv_block, scaled
from yolo_rs.networks.layers import Reorg, Tensor
from yolo_rs.networks.necks import Features, Predict


def build(
    features: Features, strides: tuple[int, ...], predict: Predict, width: float
) -> list[Tensor]:
    filters = scaled(1024, width)
    x = conv_block(features[32], filters, 3, "neck_0")
    x = conv_block(x, filters, 3, "neck_1")
    passthrough = Reorg(name="reorg")(conv_block(features[16], scaled(64, width), 1, "passthrough"))
    x = layers.Concatenate(name="merge32")([passthrough, x])
    return [predict(conv_block(x, filters, 3, "head32"), 32)]
