"""YOLOv3-tiny's backbone: seven convolutions between max-pools."""

from keras import layers

from yolo_rs.networks.blocks import conv_block, scaled
from yolo_rs.networks.layers import Tensor


def build(images: Tensor, width: float) -> dict[int, Tensor]:
    def stage(x: Tensor, number: int, filters: int, stride: int = 2) -> Tensor:
        x = layers.MaxPooling2D(2, stride, "same", name=f"stage{number}_pool")(x)
        return conv_block(x, scaled(filters, width), 3, f"stage{number}")

    x = conv_block(images, scaled(16, width), 3, "stem")
    x = stage(x, 1, filters=32)
    x = stage(x, 2, filters=64)
    x = stage(x, 3, filters=128)
    c16 = stage(x, 4, filters=256)
    x = stage(c16, 5, filters=512)
    return {16: c16, 32: stage(x, 6, filters=1024, stride=1)}
