"""Turns a trained network into a faster one for inference."""

from typing import Any

import keras
import numpy as np
from keras import layers, ops

from yolo_rs import backend
from yolo_rs.geometry import Array
from yolo_rs.networks.blocks import batch_norms, convolutions
from yolo_rs.networks.layers import Mish, OutputConv, Tensor


class FoldedConv(layers.Layer):
    """A convolution and the batch norm after it, as one convolution with a bias.

    The weights are constants of the graph, which lets oneDNN lay them out once, not at every call.
    """

    def __init__(self, conv: layers.Layer, norm: layers.BatchNormalization | None) -> None:
        super().__init__(name=conv.name, dtype="float32" if isinstance(conv, OutputConv) else None)
        self.convolve = ops.depthwise_conv if isinstance(conv, layers.DepthwiseConv2D) else ops.conv
        self.geometry = {k: getattr(conv, k) for k in ("strides", "padding", "dilation_rate")}
        self.output_size = conv.output.shape[1:]
        kernel = ops.convert_to_numpy(conv.kernel)
        bias = (
            ops.convert_to_numpy(conv.bias)
            if conv.use_bias
            else np.zeros(self.output_size[-1], np.float32)
        )
        if norm:
            gamma, beta, mean, variance = norm.get_weights()
            gain = gamma / np.sqrt(variance + norm.epsilon)
            # A depthwise kernel's last two axes together are its output channels.
            kernel, bias = kernel * gain.reshape(-1, kernel.shape[-1]), beta + (bias - mean) * gain
        self.kernel, self.bias = (w.astype(self.compute_dtype) for w in (kernel, bias))

    def scale_inputs(self, gain: Array) -> None:
        self.kernel = self.kernel * gain[:, None].astype(self.compute_dtype)

    def scale_outputs(self, gain: Array) -> None:
        gain = gain.astype(self.compute_dtype)
        self.kernel = self.kernel * gain.reshape(-1, self.kernel.shape[-1])
        self.bias = self.bias * gain

    def call(self, x: Tensor) -> Tensor:
        return self.convolve(x, self.kernel, **self.geometry) + self.bias

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return (shape[0], *self.output_size)


class Resize(layers.Layer):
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
    plain = {c.name for c in convolutions(model) if c.activation is keras.activations.linear}
    norms = batch_norms(model)
    absorbed = {norm.name for name, norm in norms.items() if name in plain}

    def call(layer: layers.Layer, x: Tensor, **_: Any) -> Tensor:
        if layer.name in absorbed:
            return x
        if layer.name in plain:
            return FoldedConv(layer, norms.get(layer.name))(x)
        if isinstance(layer, Mish):  # oneDNN fuses Keras's form into the convolution.
            return layers.Activation("mish", name=layer.name)(x)
        if isinstance(layer, layers.UpSampling2D):
            return Resize(layer)(x)
        if isinstance(layer, layers.Rescaling):  # It stays in float32.
            return layer(x)
        if layer.weights:
            copy = type(layer).from_config(layer.get_config() | {"dtype": None})
            x = copy(x)
            copy.set_weights(layer.get_weights())
            return x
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
