"""MobileNetV4-Conv-S (Qin et al., 2024), from ImageNet weights and without batch norm."""

from pathlib import Path

from keras import layers

from yolo_rs.geometry import Array
from yolo_rs.networks import timm
from yolo_rs.networks.blocks import conv, depthwise
from yolo_rs.networks.layers import Tensor

# For each block: the kernels of its two depthwise layers (0 for none), and its two widths. The
# last stage has three of the paper's six blocks.
STAGES = {
    2: [(5, 5, 192, 96), *[(0, 3, 192, 96)] * 4, (3, 0, 384, 96)],
    3: [(3, 3, 576, 128), (5, 5, 512, 128), (0, 5, 512, 128)],
}


def _relu(x: Tensor, name: str) -> Tensor:
    return layers.ReLU(name=f"{name}_relu")(x)


def inverted_bottleneck(x: Tensor, block: tuple[int, ...], stride: int, name: str) -> Tensor:
    """The paper's universal inverted bottleneck.

    Its depthwise layers are frozen: on a CPU, their gradients would take a tenth of a step.
    """
    first, middle, hidden, filters = block
    y = depthwise(x, first, f"{name}_dw_start_conv", trainable=False) if first else x
    y = _relu(conv(y, hidden, 1, f"{name}_pw_exp_conv"), f"{name}_pw_exp")
    if middle:
        y = _relu(
            depthwise(y, middle, f"{name}_dw_mid_conv", stride, trainable=False), f"{name}_dw_mid"
        )
    y = conv(y, filters, 1, f"{name}_pw_proj_conv")
    return y if stride > 1 else layers.Add(name=name)([x, y])


def build(images: Tensor) -> dict[int, Tensor]:
    """Each stage's output by its stride. Layers are named as timm names them."""
    # The stem and the first stage are frozen: their edges and colours suit any imagery, and cost
    # the most to train. But ImageNet has not shown them other bands.
    is_new = images.shape[-1] != 3
    x = conv(timm.normalise(images), 32, 3, "conv_stem", 2, trainable=is_new)
    x, features = _relu(x, "conv_stem"), {}
    for stage, widths in enumerate([(32, 32), (96, 64)]):
        for i, (filters, size, stride) in enumerate(zip(widths, (3, 1), (2, 1), strict=True)):
            name, trainable = f"blocks_{stage}_{i}", is_new or stage > 0
            x = _relu(conv(x, filters, size, f"{name}_conv", stride, trainable=trainable), name)
        features[4 * 2**stage] = x
    for stage, blocks in STAGES.items():
        for i, block in enumerate(blocks):
            x = inverted_bottleneck(x, block, 1 if i else 2, f"blocks_{stage}_{i}")
        features[4 * 2**stage] = x
    return features


def hub_name() -> str:
    return "timm/mobilenetv4_conv_small.e2400_r224_in1k@331fb803779522b685cf942e15f914fb6741c1eb"


def read_weights(path: Path) -> dict[str, Array]:
    def norm_of(name: str) -> str:
        known = {"conv_stem": "bn1", "conv_head": "norm_head"}
        return known.get(name) or name.replace("conv", "bn" if "_" in name else "bn1")

    return timm.read_folded(path, norm_of, "MobileNetV4")
