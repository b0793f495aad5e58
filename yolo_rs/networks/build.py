"""Builds the network that a `ModelSpec` describes."""

import importlib.util
from types import ModuleType

import keras
import numpy as np

from yolo_rs import backend
from yolo_rs.config import Config, load_config
from yolo_rs.errors import UserError
from yolo_rs.networks.blocks import CONVOLUTIONS, batch_norms, conv, convolutions
from yolo_rs.networks.heads.upright import Coder
from yolo_rs.networks.layers import Mish, OutputConv, Tensor
from yolo_rs.spec import Head, ModelSpec

DECODING_SCOPE = "decode"


def part(kind: str, name: str) -> ModuleType:
    """One of our own backbones, necks or heads. A stored name can lead to no other code."""
    module = f"yolo_rs.networks.{kind}.{name}"
    if not (name.isidentifier() and importlib.util.find_spec(module)):
        raise UserError(f"This yolo_rs has no {name} among its {kind}: upgrade yolo_rs.")
    return importlib.import_module(module)


def coder_for(head: Head) -> Coder:
    return part("heads", head.shape).Coder(head)


def from_spec(spec: ModelSpec, precision: str = "float32", any_size: bool = False) -> keras.Model:
    """The network with fresh weights. With `any_size` it takes every multiple of 32.

    The layers of a backbone that has pretrained weights are marked `pretrained`.
    """
    backbone, coder = part("backbones", spec.backbone.name), coder_for(spec.head)
    bias = coder.bias(len(spec.classes))

    def predict(x: Tensor, stride: int) -> Tensor:
        start = keras.initializers.RandomNormal(stddev=0.01)
        return conv(
            x,
            len(bias),
            1,
            f"output{stride}",
            kind=OutputConv,
            kernel_initializer=start,
            dtype="float32",
        )

    with backend.precision_scope(precision):
        size = None if any_size else spec.image_size
        images = keras.Input((size, size, spec.channels), name="images")
        features = backbone.build(images, **spec.backbone.options)
        outputs = part("necks", spec.neck.name).build(
            features, spec.head.strides, predict, **spec.neck.options
        )
        model = keras.Model(images, coder.used(outputs), name=spec.network)
    for layer in output_layers(model):
        layer.bias.assign(bias)
    if hasattr(backbone, "read_weights"):
        for layer in keras.Function(images, [*features.values()]).operations:
            layer.pretrained = True
    return model


def for_training(spec: ModelSpec, config: Config, precision: str) -> keras.Model:
    """The network that these settings train, with fresh weights."""
    model = from_spec(spec, precision, any_size=bool(config.crop_size))
    for layer in pretrained_layers(model):
        layer.trainable |= config.unfreeze and isinstance(layer, CONVOLUTIONS)
    return model


def build_network(
    config: Config | str, num_classes: int, precision: str = "float32", any_size: bool = False
) -> keras.Model:
    """A network with fresh weights, from settings or a preset's name.

    It maps RGB, or --bands, in [0, 1], [batch, size, size, 3], to a tensor for each scale, finest
    first: [batch, rows, columns, anchors × (x, y, width, height, objectness, classes...)].
    `precision` is what it computes in. With `any_size` it takes every multiple of 32.
    """
    config = load_config(config) if isinstance(config, str) else config
    return from_spec(config.model_spec(tuple(map(str, range(num_classes)))), precision, any_size)


def output_layers(model: keras.Model) -> list[OutputConv]:
    return [layer for layer in model.layers if isinstance(layer, OutputConv)]


def pretrained_layers(model: keras.Model) -> list[keras.Layer]:
    return [
        layer for layer in model.layers if layer.weights and getattr(layer, "pretrained", False)
    ]


def to_input(pixels: Tensor) -> Tensor:
    """uint8 to the network's range."""
    return keras.ops.cast(pixels, "float32") * (1 / 255)


def candidates(model: keras.Model, spec: ModelSpec, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """From uint8 [batch, size, size, channels] to every decoded box and its scores, before NMS."""
    outputs = model(to_input(pixels), training=False)
    with keras.name_scope(DECODING_SCOPE):
        return coder_for(spec.head).decode(outputs, spec.image_size)


def gflop(model: keras.Model) -> float:
    """Billions of operations in the convolutions for one image, counted as Darknet does."""
    return sum(
        2e-9 * float(np.prod(layer.kernel.shape) * np.prod(layer.output.shape[1:3]))
        for layer in convolutions(model)
    )


def layer_rows(model: keras.Model) -> list[list[str]]:
    """Name, kind, kernel, output shape and parameters, with a row for each whole block."""
    norms, rows = batch_norms(model), []
    with_mish = {id(layer.input) for layer in model.layers if isinstance(layer, Mish)}
    within_blocks = Mish, keras.layers.LeakyReLU, keras.layers.ZeroPadding2D
    for layer in model.layers[1:]:
        if layer in norms.values() or isinstance(layer, within_blocks):
            continue
        kind, kernel, parameters = type(layer).__name__.removesuffix("2D"), "", layer.count_params()
        if isinstance(layer, CONVOLUTIONS):
            kernel = "{}×{}".format(*layer.kernel_size) + f"/{layer.strides[0]}".removesuffix("/1")
        if norm := norms.get(layer.name):
            kind = "CBM" if id(norm.output) in with_mish else "CBL"
            parameters += norm.count_params()
        shape = " × ".join(map(str, layer.output.shape[1:]))
        rows.append([layer.name, kind, kernel, shape, f"{parameters:,}" if parameters else ""])
    return rows
