"""A narrow feature pyramid (FPN): the neck of the light model.

Each scale ends in a depthwise-separable convolution, which sees far at little cost. Those alone
place boxes loosely, so all but the finest and costliest scale have a plain 3×3 before it.
"""

from keras import layers

from yolo_rs.networks.blocks import conv, depthwise, scaled
from yolo_rs.networks.layers import BatchNorm, Enlarge, Tensor
from yolo_rs.networks.necks import Features, Predict

FILTERS = {32: 128, 16: 96, 8: 64, 4: 32}


def _block(x: Tensor, filters: int, size: int, name: str) -> Tensor:
    x = conv(x, filters, size, name, use_bias=False)
    x = BatchNorm(momentum=0.95, epsilon=1e-3, name=f"{name}_bn")(x)
    return layers.ReLU(name=f"{name}_relu")(x)


def build(
    features: Features, strides: tuple[int, ...], predict: Predict, width: float
) -> list[Tensor]:
    x, outputs = None, []
    for stride in reversed(strides):
        filters, name = scaled(FILTERS[stride], width), f"neck{stride}"
        y = _block(features[stride], filters, 1, f"lateral{stride}")
        if x is not None:
            x = Enlarge(name=f"up{stride}")(_block(x, filters, 1, f"up{stride}_reduce"))
            y = layers.Add(name=f"merge{stride}")([y, x])
        if stride > 4:
            y = _block(y, filters, 3, name)
        y = depthwise(y, 5 if stride > 4 else 3, f"{name}_depthwise", use_bias=False)
        x = _block(y, filters, 1, f"{name}_pointwise")
        outputs.append(predict(x, stride))
    return outputs[::-1]
