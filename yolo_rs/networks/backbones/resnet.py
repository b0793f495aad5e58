"""ResNet-18 and ResNet-50, from ImageNet weights and without batch norm."""

from pathlib import Path

from keras import layers

from yolo_rs.geometry import Array
from yolo_rs.networks import timm
from yolo_rs.networks.blocks import conv
from yolo_rs.networks.layers import Tensor

UNITS = {18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}
REVISIONS = {
    18: "491b427b45c94c7fb0e78b5474cc919aff584bbf",
    50: "767268603ca0cb0bfe326fa87277f19c419566ef",
}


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
    x = timm.normalise(images)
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
    return f"timm/resnet{depth}.a1_in1k@{REVISIONS[depth]}"


def read_weights(path: Path) -> dict[str, Array]:
    def norm_of(name: str) -> str:
        return name.replace("conv", "bn").replace("downsample.0", "downsample.1")

    return timm.read_folded(path, norm_of, "ResNet")
