"""YOLOv3-tiny's neck, at two scales."""

from keras import layers

from yolo_rs.networks.blocks import conv_block, scaled, upsample
from yolo_rs.networks.layers import Tensor
from yolo_rs.networks.necks import Features, Predict


def build(
    features: Features, strides: tuple[int, ...], predict: Predict, width: float
) -> list[Tensor]:
    x = conv_block(features[32], scaled(256, width), 1, "neck32")
    coarse = predict(conv_block(x, scaled(512, width), 3, "head32"), 32)
    x = layers.Concatenate(name="merge16")([upsample(x, scaled(128, width), "up16"), features[16]])
    return [predict(conv_block(x, scaled(256, width), 3, "head16"), 16), coarse]
