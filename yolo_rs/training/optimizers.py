"""The optimisers. Keras keeps their state, and the loop sets their rate at every step."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from yolo_rs import backend
from yolo_rs.config import Config
from yolo_rs.networks.build import pretrained_layers
from yolo_rs.networks.layers import Tensor

# The rate's factor for a pretrained filter, times its RMS, and for a pretrained bias.
_FILTER_RATE, _BIAS_RATE = 1.0, 0.5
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
    mean: Tensor, square: Tensor, gradient: Tensor, step: Tensor, limit: float
) -> tuple[Tensor, Tensor, Tensor]:
    """The new moments, and the direction of the step."""
    gradient *= limit / ops.maximum(ops.sqrt(ops.sum(ops.square(gradient))), limit)
    mean += (gradient - mean) * (1 - _BETA_1)
    square += (ops.square(gradient) - square) * (1 - _BETA_2)
    step = ops.cast(step, "float32") + 1
    unbiased = ops.sqrt(1 - _BETA_2**step) / (1 - _BETA_1**step)
    return mean, square, unbiased * mean / (ops.sqrt(square) + _EPSILON)


def _read(variable: Tensor) -> Tensor:
    """Its value. Given a variable itself, a compiled function would be tied to that one."""
    return (backend.tf.convert_to_tensor if backend.ON_TENSORFLOW else ops.array)(variable)


class DarknetSGD(keras.optimizers.SGD):
    def __init__(self, momentum: float, decay: float, clip_norm: float) -> None:
        super().__init__(0.0, momentum)
        self._limits = decay, clip_norm

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        if not self.momentum:  # Keras then keeps no velocity.
            step = _decayed_and_clipped(gradient, _read(variable), *self._limits)
            return super().update_step(step, variable, learning_rate)
        state = variable, self.momentums[self._get_variable_index(variable)]
        settings = _read(learning_rate), self.momentum, *self._limits
        for old, new in zip(state, _sgd([*map(_read, state)], gradient, *settings), strict=True):
            self.assign(old, new)


class FineTuningAdam(keras.optimizers.Optimizer):
    """Adam, whose steps for a pretrained filter are in proportion to that filter's size.

    Adam moves every weight by about the rate. That suits fresh layers, and would erase pretrained
    ones, whose weights are small and differ in scale from filter to filter.

    The moments of all weights are two long vectors. XLA then compiles one small program, and the
    gradient is clipped as a whole.
    """

    def __init__(self, pretrained: list[keras.Variable], decay: float, clip_norm: float) -> None:
        super().__init__(0.0)
        self._decay, self._limit = decay, clip_norm
        self._pretrained = {self._var_key(variable) for variable in pretrained}

    def build(self, variables: list[keras.Variable]) -> None:
        super().build(variables)
        self._ends = np.cumsum([np.prod(variable.shape) for variable in variables]).tolist()
        self.moments = [self.add_variable(self._ends[-1:], name=n) for n in ("mean", "square")]

    def _rate(self, variable: keras.Variable, rate: Tensor) -> Tensor:
        if self._var_key(variable) not in self._pretrained:
            return rate
        if len(variable.shape) != 4:
            return rate * _BIAS_RATE
        # A depthwise kernel has its filters on the third axis.
        within = (0, 1) if variable.shape[3] == 1 else (0, 1, 2)
        return rate * _FILTER_RATE * ops.sqrt(ops.mean(ops.square(variable), within, keepdims=True))

    def _backend_update_step(
        self, gradients: list[Tensor], variables: list[keras.Variable], rate: Tensor
    ) -> None:
        def joined(tensors: list[Tensor]) -> Tensor:
            return ops.concatenate([ops.reshape(x, (-1,)) for x in tensors])

        gradient, rate = backend.summed_over_devices(joined(gradients)), _read(rate)
        if self._decay:
            gradient += self._decay * joined([w * float(len(w.shape) == 4) for w in variables])
        state = *map(_read, self.moments), gradient, _read(self._iterations)
        *moments, direction = _adam(*state, self._limit)
        for old, new in zip(self.moments, moments, strict=True):
            old.assign(new)
        for variable, part in zip(variables, ops.split(direction, self._ends[:-1]), strict=True):
            variable.assign_sub(ops.reshape(part, variable.shape) * self._rate(variable, rate))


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
