"""A thin feature pyramid (FPN): the neck of the fast recipe."""

from keras import layers

from yolo_rs.networks.blocks import conv_block, scaled, upsample
from yolo_rs.networks.layers import Tensor
from yolo_rs.networks.necks import Features, Predict

FILTERS = {32: 192, 16: 160, 8: 96, 4: 48}


def build(
    features: Features, strides: tuple[int, ...], predict: Predict, width: float
) -> list[Tensor]:
    x, outputs = None, []
    for stride in reversed(strides):
        filters = scaled(FILTERS[stride], width)
        y = conv_block(features[stride], filters, 1, f"lateral{stride}")
        if x is not None:
            y = layers.Add(name=f"merge{stride}")([y, upsample(x, filters, f"up{stride}")])
        x = conv_block(y, filters, 3, f"neck{stride}")
        outputs.append(predict(conv_block(x, filters, 3, f"head{stride}"), stride))
    return outputs[::-1]
