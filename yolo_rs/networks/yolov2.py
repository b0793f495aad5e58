"""YOLOv2: Darknet19 with a passthrough from stride 16."""

from keras import layers

from yolo_rs.config import Config
from yolo_rs.networks.blocks import alternating, conv_block, output, scaled
from yolo_rs.networks.layers import Reorg, Tensor


def darknet19(images: Tensor, width: float) -> tuple[Tensor, Tensor]:
    """The outputs at strides 16 and 32."""

    def stage(x: Tensor, number: int, filters: int, pairs: int) -> Tensor:
        x = layers.MaxPooling2D(2, name=f"stage{number}_pool")(x)
        x = conv_block(x, scaled(filters, width), 3, f"stage{number}_entry")
        return alternating(x, scaled(filters, width), 2 * pairs, f"stage{number}")

    x = conv_block(images, scaled(32, width), 3, "stem")
    x = stage(x, 1, filters=64, pairs=0)
    x = stage(x, 2, filters=128, pairs=1)
    x = stage(x, 3, filters=256, pairs=1)
    c16 = stage(x, 4, filters=512, pairs=2)
    return c16, stage(c16, 5, filters=1024, pairs=2)


def yolov2(images: Tensor, config: Config, channels: int) -> list[Tensor]:
    c16, x = darknet19(images, config.width)
    filters = scaled(1024, config.width)
    x = conv_block(x, filters, 3, "neck_0")
    x = conv_block(x, filters, 3, "neck_1")
    passthrough = Reorg(name="reorg")(conv_block(c16, scaled(64, config.width), 1, "passthrough"))
    x = layers.Concatenate(name="merge32")([passthrough, x])
    return [output(conv_block(x, filters, 3, "head32"), channels, 32)]
