"""YOLOv4's neck, SPP and PANet, with RepDarkNet's cross-layer detector and fusion."""

from keras import layers

from yolo_rs.networks.blocks import alternating, conv_block, scaled, upsample
from yolo_rs.networks.layers import Tensor
from yolo_rs.networks.necks import Features, Predict


def spp(x: Tensor, filters: int) -> Tensor:
    """Spatial pyramid pooling between two runs of three convolutions."""
    x = alternating(x, filters, 3, "spp_in")
    # Two 5×5 pools in a row are one 9×9 pool, and three are one 13×13, for less work.
    pool5 = layers.MaxPooling2D(5, 1, "same", name="spp_5")(x)
    pool9 = layers.MaxPooling2D(5, 1, "same", name="spp_9")(pool5)
    pool13 = layers.MaxPooling2D(5, 1, "same", name="spp_13")(pool9)
    x = layers.Concatenate(name="spp")([pool13, pool9, pool5, x])
    return alternating(x, filters, 3, "spp_out")


def top_down(coarse: Tensor, lateral: Tensor, filters: int, factor: int, name: str) -> Tensor:
    x = upsample(coarse, filters // 2, f"{name}_up", factor)
    lateral = conv_block(lateral, filters // 2, 1, f"{name}_lateral")
    return alternating(layers.Concatenate(name=f"{name}_merge")([lateral, x]), filters, 5, name)


def bottom_up(fine: Tensor, lateral: Tensor, filters: int, factor: int, name: str) -> Tensor:
    x = conv_block(fine, filters // 2, 3, f"{name}_down", stride=factor)
    return alternating(layers.Concatenate(name=f"{name}_merge")([x, lateral]), filters, 5, name)


def build(
    features: Features, strides: tuple[int, ...], predict: Predict, width: float, fusion: bool
) -> list[Tensor]:
    """A finest stride of 4 is the cross-layer detector (option d), and `fusion` is option e."""
    narrow, medium, wide = (scaled(filters, width) for filters in (256, 512, 1024))
    finest = strides[0]

    def head(x: Tensor, filters: int, stride: int) -> Tensor:
        return predict(conv_block(x, filters, 3, f"head{stride}"), stride)

    lateral = features[finest]
    if fusion:
        context = conv_block(features[2], scaled(128, width), 3, "fusion_down", stride=2)
        lateral = layers.Concatenate(name="fusion")([context, lateral])

    p32 = spp(features[32], wide)
    p16 = top_down(p32, features[16], medium, 2, "top_down16")
    fine = top_down(p16, lateral, narrow, 16 // finest, f"top_down{finest}")
    small = head(fine, narrow, finest)
    n16 = bottom_up(fine, p16, medium, 16 // finest, "bottom_up16")
    middle = head(n16, medium, 16)
    n32 = bottom_up(n16, p32, wide, 2, "bottom_up32")
    return [small, middle, head(n32, wide, 32)]
