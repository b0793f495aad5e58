"""ResNet-18 and ResNet-50.

They always start from pretrained weights, with each batch norm folded into the
convolution before it. Its statistics would stay frozen anyway, and it then costs nothing.
"""

from pathlib import Path

import numpy as np
import safetensors.numpy
from keras import layers

from yolo_rs.errors import UserError
from yolo_rs.geometry import Array
from yolo_rs.networks.blocks import conv
from yolo_rs.networks.layers import Tensor

UNITS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def _conv(x: Tensor, filters: int, size: int, name: str, stride: int, trainable: bool) -> Tensor:
    return layers.ReLU(name=f"{name}_relu")(
        conv(x, filters, size, name, stride, trainable=trainable)
    )


def unit(
    x: Tensor, filters: int, stride: int, bottleneck: bool, name: str, trainable: bool
) -> Tensor:
    if bottleneck:
        y = _conv(x, filters, 1, f"{name}_conv1", 1, trainable)
        y = _conv(y, filters, 3, f"{name}_conv2", stride, trainable)
        y = conv(y, 4 * filters, 1, f"{name}_conv3", trainable=trainable)
    else:
        y = _conv(x, filters, 3, f"{name}_conv1", stride, trainable)
        y = conv(y, filters, 3, f"{name}_conv2", trainable=trainable)
    if x.shape[-1] != y.shape[-1]:
        x = conv(x, y.shape[-1], 1, f"{name}_downsample_0", stride, trainable=trainable)
    return layers.ReLU(name=name)(layers.Add(name=f"{name}_add")([y, x]))


def build(images: Tensor, depth: int) -> dict[int, Tensor]:
    """Each stage's output by its stride. Layers are named as timm names them."""
    gains = [1 / deviation for deviation in IMAGENET_DEVIATION]
    offsets = [-mean * gain for mean, gain in zip(IMAGENET_MEAN, gains, strict=True)]
    gains, offsets = (np.resize(values, images.shape[-1]).tolist() for values in (gains, offsets))
    x = layers.Rescaling(gains, offsets, name="normalise", dtype="float32")(images)
    # The stem and the first stage are frozen: their edges and colours suit any imagery, and cost
    # the most to train. But ImageNet has not shown the stem other bands.
    x = _conv(x, 64, 7, "conv1", 2, trainable=images.shape[-1] != 3)
    x = layers.ZeroPadding2D(((1, 0), (1, 0)), name="pool_pad")(x)
    x, features = layers.MaxPooling2D(3, 2, name="pool")(x), {}
    for stage, count in enumerate(UNITS[depth]):
        for i in range(count):
            stride = 2 if stage and not i else 1
            x = unit(x, 64 * 2**stage, stride, depth >= 50, f"layer{stage + 1}_{i}", stage > 0)
        features[4 * 2**stage] = x
    return features


def hub_name(depth: int) -> str:
    return f"timm/resnet{depth}.a1_in1k"


def read_weights(path: Path) -> dict[str, Array]:
    """A timm ResNet's convolutions under our names, each with its batch norm folded in."""
    arrays: dict[str, Array] = {}
    try:
        stored = safetensors.numpy.load_file(path)
        for key, kernel in stored.items():
            if kernel.ndim == 4:
                name = key.removesuffix(".weight")
                norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
                gain = stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + 1e-5)
                bias = stored[f"{norm}.bias"] - stored[f"{norm}.running_mean"] * gain
                name = name.replace(".", "_")
                arrays |= {
                    f"{name}/kernel": kernel.transpose(2, 3, 1, 0) * gain,
                    f"{name}/bias": bias,
                }
    except (safetensors.SafetensorError, KeyError) as error:
        raise UserError(f"{path} is not a timm ResNet ({error}): fetch it again.") from None
    return arrays
