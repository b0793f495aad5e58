"""YOLOv4, and the changes that make it RepDarkNet."""

from keras import layers

from yolo_rs.config import Config
from yolo_rs.networks.blocks import (
    alternating,
    conv_block,
    output,
    residual_units,
    scaled,
    upsample,
)
from yolo_rs.networks.layers import Tensor


def csp_stage(x: Tensor, filters: int, units: int, rep: bool, name: str) -> Tensor:
    """A cross-stage partial stage. With `rep`, its main path is y = f(x) + g(x) + x (option a)."""
    # The first stage, the one with a single unit, does not halve its two paths.
    path = filters if units == 1 else filters // 2
    x = conv_block(x, filters, 3, f"{name}_down", stride=2, mish=True)
    bypass = conv_block(x, path, 1, f"{name}_bypass", mish=True)
    x = conv_block(x, path, 1, f"{name}_main", mish=True)
    y = residual_units(x, units, f"{name}_res", hidden=filters // 2, mish=True)
    if rep:
        f = conv_block(x, path, 1, f"{name}_rep", mish=True)
        y = layers.Add(name=f"{name}_branches")([f, y, x])
    y = conv_block(y, path, 1, f"{name}_transition", mish=True)
    y = layers.Concatenate(name=f"{name}_join")([y, bypass])
    return conv_block(y, filters, 1, f"{name}_out", mish=True)


def cspdarknet53(images: Tensor, width: float, rep: bool) -> list[Tensor]:
    """The outputs of stages R1 to R5, at strides 2 to 32."""
    x = conv_block(images, scaled(32, width), 3, "stem", mish=True)
    r1 = csp_stage(x, scaled(64, width), units=1, rep=rep, name="r1")
    r2 = csp_stage(r1, scaled(128, width), units=2, rep=rep, name="r2")
    r3 = csp_stage(r2, scaled(256, width), units=8, rep=rep, name="r3")
    r4 = csp_stage(r3, scaled(512, width), units=8, rep=rep, name="r4")
    r5 = csp_stage(r4, scaled(1024, width), units=4, rep=rep, name="r5")
    return [r1, r2, r3, r4, r5]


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


def yolov4(images: Tensor, config: Config, channels: int) -> list[Tensor]:
    """The backbone, SPP and PANet, with the cross-layer detector (d) and fusion (e) as options."""
    r1, r2, r3, r4, r5 = cspdarknet53(images, config.width, config.rep)
    narrow, medium, wide = (scaled(filters, config.width) for filters in (256, 512, 1024))
    finest = config.strides[0]

    def head(x: Tensor, filters: int, stride: int) -> Tensor:
        return output(conv_block(x, filters, 3, f"head{stride}"), channels, stride)

    lateral = r2 if config.cross_layer else r3
    if config.fusion:
        context = conv_block(r1, scaled(128, config.width), 3, "fusion_down", stride=2)
        lateral = layers.Concatenate(name="fusion")([context, r2])

    p32 = spp(r5, wide)
    p16 = top_down(p32, r4, medium, 2, "top_down16")
    fine = top_down(p16, lateral, narrow, 16 // finest, f"top_down{finest}")
    small = head(fine, narrow, finest)
    n16 = bottom_up(fine, p16, medium, 16 // finest, "bottom_up16")
    middle = head(n16, medium, 16)
    n32 = bottom_up(n16, p32, wide, 2, "bottom_up32")
    return [small, middle, head(n32, wide, 32)]
