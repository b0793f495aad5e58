"""The blocks that all networks share, with Darknet's conventions."""

import collections
import itertools
import math
from typing import Any

import keras
from keras import layers

from yolo_rs.networks.layers import BatchNorm, Mish, Tensor

# Keras's 0.99 leaves the moving statistics of a short run far behind its weights.
BATCH_NORM_MOMENTUM = 0.9

CONVOLUTIONS = layers.Conv2D, layers.DepthwiseConv2D

_serials = itertools.count()


def scaled(filters: int, width: float) -> int:
    """A channel count at `width`: a multiple of 4, so that it can be halved and reorganised."""
    return max(4, 4 * round(filters * width / 4))


def _padded(x: Tensor, size: int, stride: int, name: str) -> tuple[Tensor, str]:
    """A convolution's input, and the padding that is left for it to do."""
    if stride > 1 and size > 1:
        # Keras's "same" would pad bottom and right, and shift imported weights by a pixel.
        before, after = size // 2, max(0, size - stride - size // 2)
        x = layers.ZeroPadding2D(((before, after),) * 2, name=f"{name}_pad")(x)
    return x, "valid" if stride > 1 else "same"


def _numbered(layer: layers.Layer) -> layers.Layer:
    layer.serial = next(_serials)
    return layer


def conv(
    x: Tensor,
    filters: int,
    size: int,
    name: str,
    stride: int = 1,
    kind: type = layers.Conv2D,
    **more: Any,
) -> Tensor:
    """A convolution that remembers the order of building, which Darknet's files follow."""
    x, padding = _padded(x, size, stride, name)
    return _numbered(kind(filters, size, stride, padding, name=name, **more))(x)


def depthwise(x: Tensor, size: int, name: str, stride: int = 1, **more: Any) -> Tensor:
    x, padding = _padded(x, size, stride, name)
    return _numbered(layers.DepthwiseConv2D(size, stride, padding, name=name, **more))(x)


def convolutions(model: keras.Model) -> list[layers.Layer]:
    """A network's convolutions, depthwise ones too. Those that `conv` made are in its order."""
    found = [layer for layer in model.layers if isinstance(layer, CONVOLUTIONS)]
    return sorted(found, key=lambda layer: getattr(layer, "serial", math.inf))


def batch_norms(model: keras.Model) -> dict[str, layers.BatchNormalization]:
    """By the name of each convolution that feeds only a batch norm: that batch norm."""
    readers = collections.defaultdict(list)
    for layer in model.layers:
        for tensor in keras.tree.flatten(layer.input):
            readers[id(tensor)].append(layer)
    alone = {
        c.name: after[0] for c in convolutions(model) if len(after := readers[id(c.output)]) == 1
    }
    return {k: layer for k, layer in alone.items() if isinstance(layer, layers.BatchNormalization)}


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
