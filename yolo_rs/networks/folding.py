"""Turns a trained network into a faster one for inference."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from yolo_rs import backend
from yolo_rs.networks.layers import Mish, Tensor


class FoldedConv(layers.Layer):
    """A convolution and the batch norm after it, as one convolution with a bias.

    The weights are constants of the graph, which lets oneDNN lay them out once, not at every call.
    """

    def __init__(self, conv: layers.Conv2D, norm: layers.BatchNormalization | None) -> None:
        super().__init__(
            name=conv.name, dtype="float32" if conv.name.startswith("output") else None
        )
        self.strides, self.padding = conv.strides, conv.padding
        self.output_size = conv.output.shape[1:]
        self.kernel = ops.convert_to_numpy(conv.kernel)
        if norm is None:
            self.bias = ops.convert_to_numpy(conv.bias)
        else:
            gamma, beta, mean, variance = norm.get_weights()
            gain = gamma / np.sqrt(variance + norm.epsilon)
            self.kernel, self.bias = self.kernel * gain, beta - mean * gain
        self.kernel, self.bias = (w.astype(self.compute_dtype) for w in (self.kernel, self.bias))

    def call(self, x: Tensor) -> Tensor:
        return ops.conv(x, self.kernel, self.strides, self.padding) + self.bias

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], *self.output_size)


class Enlarge(layers.Layer):
    """Nearest-neighbour in one op. Keras's takes six, which LiteRT cannot hand to XNNPACK."""

    def __init__(self, original: layers.UpSampling2D) -> None:
        super().__init__(name=original.name)
        self.output_size = original.output.shape[1:]

    def call(self, x: Tensor) -> Tensor:
        return ops.cast(ops.image.resize(x, self.output_size[:2], "nearest"), x.dtype)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], *self.output_size)


def fold(model: keras.Model, precision: str = "float32") -> keras.Model:
    """A copy of `model` without batch norm that computes in `precision`, its outputs in float32."""
    norms = {n.name: n for n in model.layers if isinstance(n, layers.BatchNormalization)}

    def call(layer: layers.Layer, x: Tensor, **_: Any) -> Tensor:
        if layer.name in norms:
            return x
        if isinstance(layer, layers.Conv2D):
            return FoldedConv(layer, norms.get(f"{layer.name}_bn"))(x)
        if isinstance(layer, Mish):  # oneDNN fuses Keras's form into the convolution.
            return layers.Activation("mish", name=layer.name)(x)
        if isinstance(layer, layers.UpSampling2D):
            return Enlarge(layer)(x)
        if isinstance(layer, layers.Rescaling):  # It stays in float32.
            return layer(x)
        return type(layer).from_config(layer.get_config() | {"dtype": None})(x)

    with backend.precision_scope(precision):
        return keras.models.clone_model(model, clone_function=lambda same: same, call_function=call)


def for_export(model: keras.Model) -> keras.Model:
    """A tensor is stored once, in the outer graph. An array would be copied into every function
    that leads to it, which takes gigabytes for a full network.
    """
    folded = fold(model)
    for layer in folded.layers:
        if isinstance(layer, FoldedConv):
            layer.kernel = ops.convert_to_tensor(layer.kernel)
    return folded
