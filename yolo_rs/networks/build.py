"""Builds the network that a config names."""

import keras
import numpy as np

from yolo_rs import backend
from yolo_rs.config import Config, load_config
from yolo_rs.networks.blocks import convolutions
from yolo_rs.networks.resnet import resnet
from yolo_rs.networks.yolov2 import yolov2
from yolo_rs.networks.yolov3 import yolov3
from yolo_rs.networks.yolov3_tiny import yolov3_tiny
from yolo_rs.networks.yolov4 import yolov4

BUILDERS = {"yolov2": yolov2, "yolov3_tiny": yolov3_tiny, "yolov3": yolov3, "yolov4": yolov4}
BUILDERS |= {"resnet18": resnet, "resnet50": resnet}

# Nearly every prediction is background. Starting there spares the first steps a huge gradient.
OBJECTNESS_PRIOR = -7.0


def build_network(
    config: Config | str, num_classes: int, precision: str = "float32", any_size: bool = False
) -> keras.Model:
    """A network with fresh weights, from settings or a preset's name.

    It maps RGB, or --bands, in [0, 1], [batch, size, size, 3], to a tensor for each scale, finest
    first: [batch, rows, columns, anchors × (x, y, width, height, objectness, classes...)].
    With `any_size` it takes every multiple of 32, and not only `image_size`.
    """
    if isinstance(config, str):
        config = load_config(config)
    channels = config.anchors_per_scale * (5 + num_classes)
    with backend.precision_scope(precision):
        size = None if any_size else config.image_size
        images = keras.Input((size, size, config.channels), name="images")
        outputs = BUILDERS[config.network](images, config, channels)
        model = keras.Model(images, outputs, name=config.network)
    bias = np.zeros(channels, np.float32)
    bias[4 :: 5 + num_classes] = OBJECTNESS_PRIOR
    for stride in config.strides:
        model.get_layer(f"output{stride}").bias.assign(bias)
    return model


def gflop(model: keras.Model) -> float:
    """Billions of operations in the convolutions for one image, counted as Darknet does."""
    return sum(
        2e-9 * float(np.prod(layer.kernel.shape) * np.prod(layer.output.shape[1:3]))
        for layer in convolutions(model)
    )


def layer_rows(model: keras.Model) -> list[list[str]]:
    """Name, kind, kernel, output shape and parameters, with a row for each whole block."""
    names = {layer.name: layer for layer in model.layers}
    rows = []
    for layer in model.layers[1:]:
        if layer.name.endswith(("_bn", "_leaky", "_mish", "_pad")):
            continue
        kind, kernel, parameters = type(layer).__name__.removesuffix("2D"), "", layer.count_params()
        if isinstance(layer, keras.layers.Conv2D):
            kernel = "{}×{}".format(*layer.kernel_size) + f"/{layer.strides[0]}".removesuffix("/1")
        if norm := names.get(f"{layer.name}_bn"):
            kind = "CBM" if f"{layer.name}_mish" in names else "CBL"
            parameters += norm.count_params()
        shape = " × ".join(map(str, layer.output.shape[1:]))
        rows.append([layer.name, kind, kernel, shape, f"{parameters:,}" if parameters else ""])
    return rows
