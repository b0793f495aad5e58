"""The optimisers. Keras keeps their state, and the loop sets their rate at every step."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
from keras import ops

from yolo_rs import backend
from yolo_rs.config import Config
from yolo_rs.networks.build import pretrained_layers
from yolo_rs.networks.layers import Tensor

# The rate's factor for a pretrained filter, times its RMS, and for a pretrained bias.
_FILTER_RATE, _BIAS_RATE = 1.5, 0.1
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.99, 1e-7


def _for_each_shape(update: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled for one tensor, an update serves all of that shape. As one program for a whole
    network, it would take XLA many times as long to compile.
    """
    if not backend.ON_TENSORFLOW:
        return update
    return backend.compiled(update)


def _decayed_and_clipped(gradient: Tensor, weight: Tensor, decay: float, limit: float) -> Tensor:
    """Keras's own options would not do: its decay bypasses the momentum, where Darknet's is part
    of the gradient, and it clips each device's share before they are summed.
    """
    if len(weight.shape) == 4:
        gradient += decay * weight
    return gradient * (limit / ops.maximum(ops.sqrt(ops.sum(ops.square(gradient))), limit))


@_for_each_shape
def _sgd(
    state: Sequence[Tensor], gradient: Tensor, rate: Tensor, momentum: float, *limits: float
) -> Sequence[Tensor]:
    weight, velocity = state
    velocity = momentum * velocity - rate * _decayed_and_clipped(gradient, weight, *limits)
    return weight + velocity, velocity


@_for_each_shape
def _adam(
    state: Sequence[Tensor],
    gradient: Tensor,
    rate: Tensor,
    step: Tensor,
    pretrained: bool,
    *limits: float,
) -> Sequence[Tensor]:
    weight, mean, square = state
    if pretrained and len(weight.shape) == 4:
        rate *= _FILTER_RATE * ops.sqrt(ops.mean(ops.square(weight), axis=(0, 1, 2)))
    elif pretrained:
        rate *= _BIAS_RATE
    gradient, step = _decayed_and_clipped(gradient, weight, *limits), ops.cast(step, "float32") + 1
    mean += (gradient - mean) * (1 - _BETA_1)
    square += (ops.square(gradient) - square) * (1 - _BETA_2)
    rate *= ops.sqrt(1 - _BETA_2**step) / (1 - _BETA_1**step)
    return weight - rate * mean / (ops.sqrt(square) + _EPSILON), mean, square


def _read(variable: Tensor) -> Tensor:
    """Its value. Given a variable itself, a compiled function would be tied to that one."""
    return (backend.tf.convert_to_tensor if backend.ON_TENSORFLOW else ops.array)(variable)


def _advance(
    optimizer: keras.Optimizer, state: Sequence[Tensor], update: Callable[..., Any], *more: Any
) -> None:
    for variable, value in zip(state, update([*map(_read, state)], *more), strict=True):
        optimizer.assign(variable, value)


class DarknetSGD(keras.optimizers.SGD):
    def __init__(self, momentum: float, decay: float, clip_norm: float) -> None:
        super().__init__(0.0, momentum)
        self._limits = decay, clip_norm

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        if not self.momentum:  # Keras then keeps no velocity.
            step = _decayed_and_clipped(gradient, _read(variable), *self._limits)
            return super().update_step(step, variable, learning_rate)
        state = variable, self.momentums[self._get_variable_index(variable)]
        _advance(self, state, _sgd, gradient, _read(learning_rate), self.momentum, *self._limits)


class FineTuningAdam(keras.optimizers.Adam):
    """Adam, whose steps for a pretrained filter are in proportion to that filter's size.

    Adam moves every weight by about the rate. That suits fresh layers, and would erase pretrained
    ones, whose weights are small and differ in scale from filter to filter.
    """

    def __init__(self, pretrained: list[keras.Variable], decay: float, clip_norm: float) -> None:
        super().__init__(0.0)
        self._limits = decay, clip_norm
        self._pretrained = {self._var_key(variable) for variable in pretrained}

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        index, old = self._get_variable_index(variable), self._var_key(variable) in self._pretrained
        state = variable, self._momentums[index], self._velocities[index]
        rate, step = _read(learning_rate), _read(self._iterations)
        _advance(self, state, _adam, gradient, rate, step, old, *self._limits)


def make_optimizer(model: keras.Model, config: Config) -> keras.Optimizer:
    optimizer: keras.Optimizer
    if config.optimizer == "adam":
        pretrained = [v for layer in pretrained_layers(model) for v in layer.trainable_variables]
        optimizer = FineTuningAdam(pretrained, config.weight_decay, config.clip_norm)
    else:
        optimizer = DarknetSGD(config.momentum, config.weight_decay, config.clip_norm)
    if model.compute_dtype == "float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    optimizer.build(model.trainable_variables)
    return optimizer
