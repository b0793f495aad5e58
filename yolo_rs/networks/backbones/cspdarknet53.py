"""CSPDarknet53, YOLOv4's backbone, with RepDarkNet's three-branch stages."""

from keras import layers

from yolo_rs.networks.blocks import (
    conv_block,
    residual_units,
    scaled,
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


def build(images: Tensor, width: float, rep: bool) -> dict[int, Tensor]:
    """The outputs of stages R1 to R5, at strides 2 to 32."""
    x = conv_block(images, scaled(32, width), 3, "stem", mish=True)
    r1 = csp_stage(x, scaled(64, width), units=1, rep=rep, name="r1")
    r2 = csp_stage(r1, scaled(128, width), units=2, rep=rep, name="r2")
    r3 = csp_stage(r2, scaled(256, width), units=8, rep=rep, name="r3")
    r4 = csp_stage(r3, scaled(512, width), units=8, rep=rep, name="r4")
    r5 = csp_stage(r4, scaled(1024, width), units=4, rep=rep, name="r5")
    return {2: r1, 4: r2, 8: r3, 16: r4, 32: r5}
