"""The blocks that all networks share, with Darknet's conventions."""

import itertools
from typing import Any

import keras
from keras import layers

from yolo_rs.networks.layers import BatchNorm, Mish, Tensor

# Keras's 0.99 leaves the moving statistics of a short run far behind its weights.
BATCH_NORM_MOMENTUM = 0.9

_serials = itertools.count()


def scaled(filters: int, width: float) -> int:
    """A channel count at `width`: a multiple of 4, so that it can be halved and reorganised."""
    return max(4, 4 * round(filters * width / 4))


def conv(x: Tensor, filters: int, size: int, name: str, stride: int = 1, **more: Any) -> Tensor:
    """A convolution that remembers its place in the order of building, as Darknet's files do."""
    if stride > 1 and size > 1:
        # Keras's "same" would pad bottom and right, and shift imported weights by a pixel.
        before, after = size // 2, max(0, size - stride - size // 2)
        x = layers.ZeroPadding2D(((before, after),) * 2, name=f"{name}_pad")(x)
    layer = layers.Conv2D(
        filters, size, stride, "valid" if stride > 1 else "same", name=name, **more
    )
    layer.serial = next(_serials)
    return layer(x)


def convolutions(model: keras.Model) -> list[layers.Conv2D]:
    """A network's convolutions in the order in which they were built."""
    found = [layer for layer in model.layers if isinstance(layer, layers.Conv2D)]
    return sorted(found, key=lambda layer: layer.serial)


def conv_block(
    x: Tensor, filters: int, size: int, name: str, stride: int = 1, mish: bool = False
) -> Tensor:
    """CBL: convolution, batch norm and leaky ReLU; or CBM, with Mish."""
    x = conv(x, filters, size, name, stride, use_bias=False)
    x = BatchNorm(momentum=BATCH_NORM_MOMENTUM, epsilon=1e-5, name=f"{name}_bn")(x)
    return (Mish(name=f"{name}_mish") if mish else layers.LeakyReLU(0.1, name=f"{name}_leaky"))(x)


def residual_units(
    x: Tensor, count: int, name: str, hidden: int | None = None, mish: bool = False
) -> Tensor:
    """`count` times: 1×1 to `hidden` channels (by default half), 3×3 back, add."""
    filters = x.shape[-1]
    for i in range(count):
        y = conv_block(x, hidden or filters // 2, 1, f"{name}_{i}_reduce", mish=mish)
        y = conv_block(y, filters, 3, f"{name}_{i}_expand", mish=mish)
        x = layers.Add(name=f"{name}_{i}")([x, y])
    return x


def alternating(x: Tensor, filters: int, count: int, name: str) -> Tensor:
    """`count` blocks that go 1×1 to half of `filters`, 3×3 to `filters`, 1×1, and so on."""
    for i in range(count):
        x = conv_block(x, filters if i % 2 else filters // 2, 3 if i % 2 else 1, f"{name}_{i}")
    return x


def upsample(x: Tensor, filters: int, name: str, factor: int = 2) -> Tensor:
    """The way to a finer scale: 1×1, then nearest-neighbour."""
    x = conv_block(x, filters, 1, f"{name}_reduce")
    return layers.UpSampling2D(factor, name=name)(x)


def output(x: Tensor, channels: int, stride: int) -> Tensor:
    """One scale's raw predictions, in float32 under any precision."""
    start = keras.initializers.RandomNormal(stddev=0.01)
    return conv(x, channels, 1, f"output{stride}", kernel_initializer=start, dtype="float32")
