"""YOLOv3-tiny: seven convolutions between max-pools, and two scales."""

from keras import layers

from yolo_rs.config import Config
from yolo_rs.networks.blocks import conv_block, output, scaled, upsample
from yolo_rs.networks.layers import Tensor


def yolov3_tiny(images: Tensor, config: Config, channels: int) -> list[Tensor]:
    def stage(x: Tensor, number: int, filters: int, stride: int = 2) -> Tensor:
        x = layers.MaxPooling2D(2, stride, "same", name=f"stage{number}_pool")(x)
        return conv_block(x, scaled(filters, config.width), 3, f"stage{number}")

    x = conv_block(images, scaled(16, config.width), 3, "stem")
    x = stage(x, 1, filters=32)
    x = stage(x, 2, filters=64)
    x = stage(x, 3, filters=128)
    c16 = stage(x, 4, filters=256)
    x = stage(c16, 5, filters=512)
    x = stage(x, 6, filters=1024, stride=1)

    x = conv_block(x, scaled(256, config.width), 1, "neck32")
    coarse = output(conv_block(x, scaled(512, config.width), 3, "head32"), channels, 32)
    x = layers.Concatenate(name="merge16")([upsample(x, scaled(128, config.width), "up16"), c16])
    return [output(conv_block(x, scaled(256, config.width), 3, "head16"), channels, 16), coarse]
