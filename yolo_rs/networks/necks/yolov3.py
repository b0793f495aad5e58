"""YOLOv3's neck, and Xu and Wu's residual heads (Table 3)."""

from keras import layers

from yolo_rs.networks.blocks import alternating, conv_block, residual_units, scaled, upsample
from yolo_rs.networks.layers import Tensor
from yolo_rs.networks.necks import Features, Predict


def plain_head(x: Tensor, filters: int, name: str) -> tuple[Tensor, Tensor]:
    """YOLOv3's five convolutions. Returns the branch to the next scale, and the output's input."""
    x = alternating(x, filters, 5, name)
    return x, conv_block(x, filters, 3, f"{name}_5")


def residual_head(x: Tensor, filters: int, name: str, entry: bool) -> tuple[Tensor, Tensor]:
    """Table 3's three residual units. `entry` first brings a concatenation to their width."""
    if entry:
        x = conv_block(x, filters, 1, f"{name}_entry")
    x = residual_units(x, 3, f"{name}_res")
    return x, x


def build(
    features: Features,
    strides: tuple[int, ...],
    predict: Predict,
    width: float,
    residual_heads: bool,
) -> list[Tensor]:
    """A head at each scale, from coarse to fine (Figure 4)."""
    x, outputs = features[32], []
    for stride in reversed(strides):
        filters, name = scaled(32 * stride, width), f"head{stride}"
        if stride < 32:
            x = upsample(x, filters // 2, f"up{stride}")
            x = layers.Concatenate(name=f"merge{stride}")([x, features[stride]])
        if residual_heads:
            x, y = residual_head(x, filters, name, entry=stride < 32)
        else:
            x, y = plain_head(x, filters, name)
        outputs.append(predict(y, stride))
    return outputs[::-1]
