"""A feature pyramid (FPN) of depthwise-separable convolutions: the neck of the light model."""

from keras import layers

from yolo_rs.networks.blocks import conv, depthwise, scaled
from yolo_rs.networks.layers import BatchNorm, Enlarge, Tensor
from yolo_rs.networks.necks import Features, Predict

# For each stride: its width, and the kernel of each of its separable convolutions.
LEVELS = {32: (128, (5, 5)), 16: (96, (5, 5)), 8: (64, (5, 5)), 4: (32, (3,))}


def _pointwise(x: Tensor, filters: int, name: str) -> Tensor:
    x = conv(x, filters, 1, name, use_bias=False)
    x = BatchNorm(momentum=0.95, epsilon=1e-3, name=f"{name}_bn")(x)
    return layers.ReLU(name=f"{name}_relu")(x)


def build(
    features: Features, strides: tuple[int, ...], predict: Predict, width: float
) -> list[Tensor]:
    x, outputs = None, []
    for stride in reversed(strides):
        filters, kernels = scaled(LEVELS[stride][0], width), LEVELS[stride][1]
        y = _pointwise(features[stride], filters, f"lateral{stride}")
        if x is not None:
            x = Enlarge(name=f"up{stride}")(_pointwise(x, filters, f"up{stride}_reduce"))
            y = layers.Add(name=f"merge{stride}")([y, x])
        x = y
        for i, size in enumerate(kernels):
            name = f"neck{stride}_{i}"
            x = _pointwise(depthwise(x, size, f"{name}_dw", use_bias=False), filters, name)
        outputs.append(predict(x, stride))
    return outputs[::-1]
