"""The few layers that Keras lacks, or has only in a form that is slow on a CPU."""

import functools
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
from keras import ops

from yolo_rs import backend

if backend.ON_TENSORFLOW:
    import tensorflow as tf

Tensor: TypeAlias = Any


@keras.saving.register_keras_serializable("yolo_rs")
class BatchNorm(keras.layers.BatchNormalization):
    """Keras's batch norm with the same weights, as one fused op on TensorFlow."""

    def call(self, inputs: Tensor, training: bool | None = None, mask: Tensor = None) -> Tensor:
        if not backend.ON_TENSORFLOW:
            return super().call(inputs, training=training)
        learning = bool(training and self.trainable)
        # oneDNN's bfloat16 kernel needs blocks of 16 channels. Its fallback is 30 times slower.
        dtype = "float32" if inputs.shape[-1] % 16 else self.compute_dtype
        outputs, mean, variance = tf.compat.v1.nn.fused_batch_norm(
            ops.cast(inputs, dtype),
            self.gamma,
            self.beta,
            mean=None if learning else self.moving_mean,
            variance=None if learning else self.moving_variance,
            epsilon=self.epsilon,
            is_training=learning,
        )
        if learning:
            # The fused op reports the unbiased variance. Keras averages the biased one.
            count = tf.cast(tf.size(inputs) // inputs.shape[-1], tf.float32)
            variance *= tf.maximum(count - 1, 1) / count
            self.moving_mean.assign_add((mean - self.moving_mean) * (1 - self.momentum))
            self.moving_variance.assign_add((variance - self.moving_variance) * (1 - self.momentum))
        return ops.cast(outputs, self.compute_dtype)


@keras.saving.register_keras_serializable("yolo_rs")
class OutputConv(keras.layers.Conv2D):
    """The last layer of a scale. It depends on the classes, and always computes in float32."""


def _mish(inputs: Tensor) -> Tensor:
    """tanh(softplus(x)) is 1 − 2 / ((exp(x) + 1)² + 1), which needs no logarithm."""
    x = ops.cast(inputs, "float32")
    e = ops.exp(ops.minimum(x, 20.0))
    return ops.cast(x - 2 * x / (ops.square(e + 1) + 1), inputs.dtype)


def _mish_gradient(inputs: Tensor, upstream: Tensor) -> Tensor:
    x = ops.cast(inputs, "float32")
    e = ops.exp(ops.minimum(x, 20.0))
    n = e * (e + 2)
    derivative = (n * (n + 2) + 4 * x * e * (e + 1)) / ops.square(n + 2)
    return ops.cast(ops.cast(upstream, "float32") * derivative, inputs.dtype)


@functools.cache
def _compiled_mish() -> Callable[[Tensor], Tensor]:
    forward, backward = (
        backend.compiled(f, reduce_retracing=True) for f in (_mish, _mish_gradient)
    )

    @tf.custom_gradient
    def mish(x: Tensor) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
        y = tf.ensure_shape(forward(tf.stop_gradient(x)), x.shape)
        return y, lambda upstream: tf.ensure_shape(backward(x, upstream), x.shape)

    return mish


@keras.saving.register_keras_serializable("yolo_rs")
class Mish(keras.layers.Layer):
    """x tanh(softplus(x)). In training, XLA makes each direction one pass over memory."""

    def call(self, x: Tensor, training: bool | None = None) -> Tensor:
        if training and backend.ON_TENSORFLOW:
            return _compiled_mish()(x)
        # TensorFlow would fuse the textbook form with batch norm, and has no kernel for that.
        return _mish(x)

    def compute_output_shape(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        return shape


@keras.saving.register_keras_serializable("yolo_rs")
class Reorg(keras.layers.Layer):
    """Darknet's `reorg`: the shape of space-to-depth, but another order of values."""

    def call(self, x: Tensor) -> Tensor:
        """[batch, h, w, c] to [batch, h / 2, w / 2, 4 c]."""
        _, h, w, c = ops.shape(x)
        x = ops.reshape(ops.transpose(x, (0, 3, 1, 2)), (-1, c // 4, h, 2, w, 2))
        x = ops.reshape(ops.transpose(x, (0, 3, 5, 1, 2, 4)), (-1, 4 * c, h // 2, w // 2))
        return ops.transpose(x, (0, 2, 3, 1))

    def compute_output_shape(self, shape: tuple[Any, ...]) -> tuple[Any, ...]:
        batch, h, w, c = shape
        return batch, h and h // 2, w and w // 2, 4 * c


@keras.saving.register_keras_serializable("yolo_rs")
class Enlarge(keras.layers.UpSampling2D):
    """Nearest-neighbour, in two ops where Keras's takes six, and as many for the gradient."""

    def call(self, x: Tensor) -> Tensor:
        if not backend.ON_TENSORFLOW:
            return super().call(x)
        return tf.nn.depth_to_space(tf.concat([x] * self.size[0] ** 2, axis=-1), self.size[0])
