"""ResNet-18 and ResNet-50 under a thin top-down neck: the networks of the fast recipe.

Their backbones always start from pretrained weights, with each batch norm folded into the
convolution before it. Its statistics would stay frozen anyway, and it then costs nothing.
"""

import numpy as np
from keras import layers

from yolo_rs.config import Config
from yolo_rs.networks.blocks import conv, conv_block, output, scaled, upsample
from yolo_rs.networks.layers import Tensor

UNITS = {"resnet18": (2, 2, 2, 2), "resnet50": (3, 4, 6, 3)}
NECK = {32: 192, 16: 160, 8: 96, 4: 48}
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
# The earliest layers hold edges and colours, which suit any imagery, and cost the most to train.
FROZEN = ("conv1", "layer1_")


def _conv(
    x: Tensor, filters: int, size: int, name: str, stride: int = 1, relu: bool = True
) -> Tensor:
    # ImageNet has not taught the first layer what to make of other bands.
    frozen = name.startswith(FROZEN) and (name != "conv1" or x.shape[-1] == 3)
    x = conv(x, filters, size, name, stride, trainable=not frozen)
    return layers.ReLU(name=f"{name}_relu")(x) if relu else x


def unit(x: Tensor, filters: int, stride: int, bottleneck: bool, name: str) -> Tensor:
    if bottleneck:
        y = _conv(x, filters, 1, f"{name}_conv1")
        y = _conv(y, filters, 3, f"{name}_conv2", stride)
        y = _conv(y, 4 * filters, 1, f"{name}_conv3", relu=False)
    else:
        y = _conv(x, filters, 3, f"{name}_conv1", stride)
        y = _conv(y, filters, 3, f"{name}_conv2", relu=False)
    if x.shape[-1] != y.shape[-1]:
        x = _conv(x, y.shape[-1], 1, f"{name}_downsample_0", stride, relu=False)
    return layers.ReLU(name=name)(layers.Add(name=f"{name}_add")([y, x]))


def backbone(images: Tensor, network: str) -> dict[int, Tensor]:
    """Each stage's output by its stride. Layers are named as timm names them."""
    gains = [1 / deviation for deviation in IMAGENET_DEVIATION]
    offsets = [-mean * gain for mean, gain in zip(IMAGENET_MEAN, gains, strict=True)]
    gains, offsets = (np.resize(values, images.shape[-1]).tolist() for values in (gains, offsets))
    x = layers.Rescaling(gains, offsets, name="normalise", dtype="float32")(images)
    x = _conv(x, 64, 7, "conv1", stride=2)
    x = layers.ZeroPadding2D(((1, 0), (1, 0)), name="pool_pad")(x)
    x, features = layers.MaxPooling2D(3, 2, name="pool")(x), {}
    for stage, count in enumerate(UNITS[network]):
        for i in range(count):
            stride = 2 if stage and not i else 1
            x = unit(x, 64 * 2**stage, stride, network == "resnet50", f"layer{stage + 1}_{i}")
        features[4 * 2**stage] = x
    return features


def resnet(images: Tensor, config: Config, channels: int) -> list[Tensor]:
    """`--width` scales the neck alone."""
    features, outputs = backbone(images, config.network), []
    x = None
    for stride, filters in NECK.items():
        filters = scaled(filters, config.width)
        y = conv_block(features[stride], filters, 1, f"lateral{stride}")
        if x is not None:
            y = layers.Add(name=f"merge{stride}")([y, upsample(x, filters, f"up{stride}")])
        x = conv_block(y, filters, 3, f"neck{stride}")
        outputs.append(output(conv_block(x, filters, 3, f"head{stride}"), channels, stride))
    return outputs[::-1]
