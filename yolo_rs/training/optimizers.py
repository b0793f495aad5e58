"""The optimisers. The loop sets their rate at every step."""

import keras
from keras import ops

from yolo_rs.config import Config
from yolo_rs.networks.layers import Tensor

# The rate's factor for a pretrained filter, times its RMS, and for a pretrained bias.
_FILTER_RATE, _BIAS_RATE = 1.5, 0.1


def _decayed_and_clipped(gradient: Tensor, variable: Tensor, config: Config) -> Tensor:
    """Keras's own options would not do: its decay bypasses the momentum, where Darknet's is part
    of the gradient, and it clips each device's share before they are summed.
    """
    if len(variable.shape) == 4:
        gradient += config.weight_decay * ops.convert_to_tensor(variable)
    norm = ops.sqrt(ops.sum(ops.square(gradient)))
    return gradient * (config.clip_norm / ops.maximum(norm, config.clip_norm))


class DarknetSGD(keras.optimizers.SGD):
    def __init__(self, config: Config) -> None:
        super().__init__(0.0, config.momentum)
        self._config = config

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        gradient = _decayed_and_clipped(gradient, variable, self._config)
        super().update_step(gradient, variable, learning_rate)


class FineTuningAdam(keras.optimizers.Adam):
    """Adam, whose steps for a pretrained filter are in proportion to that filter's size.

    Adam moves every weight by about the rate. That suits fresh layers, and would erase pretrained
    ones, whose weights are small and differ in scale from filter to filter.
    """

    def __init__(self, pretrained: list[keras.Variable], config: Config) -> None:
        super().__init__(0.0, beta_2=0.99)
        self._config = config
        self._pretrained = {self._var_key(variable) for variable in pretrained}

    def update_step(self, gradient: Tensor, variable: Tensor, learning_rate: Tensor) -> None:
        if self._var_key(variable) in self._pretrained:
            if len(variable.shape) == 4:
                learning_rate *= _FILTER_RATE * ops.sqrt(
                    ops.mean(ops.square(variable), axis=(0, 1, 2))
                )
            else:
                learning_rate *= _BIAS_RATE
        gradient = _decayed_and_clipped(gradient, variable, self._config)
        super().update_step(gradient, variable, learning_rate)


def make_optimizer(model: keras.Model, config: Config) -> keras.Optimizer:
    optimizer: keras.Optimizer
    if config.optimizer == "adam":
        pretrained = [v for v in model.trainable_variables if v.path.startswith(("layer", "conv1"))]
        optimizer = FineTuningAdam(pretrained, config)
    else:
        optimizer = DarknetSGD(config)
    if model.compute_dtype == "float16":
        optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
    optimizer.build(model.trainable_variables)
    return optimizer
