"""Moves weights between networks and named arrays."""

from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from yolo_rs import backend
from yolo_rs.errors import UserError
from yolo_rs.geometry import Array
from yolo_rs.networks.blocks import batch_norms, convolutions
from yolo_rs.networks.build import from_spec
from yolo_rs.runs import Run


class Transfer(NamedTuple):
    """The layers that were filled, and of the rest. A convolution includes its batch norm."""

    filled: list[str]
    fresh: list[str]


def variables(model: keras.Model) -> dict[str, keras.Variable]:
    """Every variable under its stored name, such as `stem_bn/gamma`."""
    return {f"{layer.name}/{w.name}": w for layer in model.layers for w in layer.weights}


def get_arrays(model: keras.Model) -> dict[str, Array]:
    return {name: ops.convert_to_numpy(w) for name, w in variables(model).items()}


def _for_bands(kernel: Array, channels: int) -> Array:
    """A first layer for another number of bands, which responds to grey as the old one did."""
    old = np.arange(channels) % kernel.shape[2]
    spread = kernel[:, :, old] / np.bincount(old)[old, None]
    return spread + kernel[:, :, channels:].sum(axis=2, keepdims=True) / channels


def transfer(arrays: dict[str, Array], model: keras.Model) -> Transfer:
    """Fills each layer whose name and shapes `arrays` shares. The first adapts to other bands."""
    result, norms, ordered = Transfer([], []), batch_norms(model), convolutions(model)
    stem = next(layer for layer in model.layers if layer in ordered)
    first, channels = f"{stem.name}/kernel", model.input_shape[-1]
    if first in arrays and arrays[first].shape[2] != channels:
        arrays = arrays | {first: _for_bands(arrays[first], channels)}
    grouped = {layer.name for layer in (*ordered, *norms.values())}
    for layer in ordered + [x for x in model.layers if x.weights and x.name not in grouped]:
        block = (layer, *filter(None, [norms.get(layer.name)]))
        own = {f"{each.name}/{w.name}": w for each in block for w in each.weights}
        fits = all(name in arrays and arrays[name].shape == w.shape for name, w in own.items())
        for name, weight in own.items() if fits else ():
            weight.assign(arrays[name].astype(np.float32))
        (result.filled if fits else result.fresh).append(layer.name)
    return result


def load_network(run: Run, arrays: dict[str, Array] | None = None) -> keras.Model:
    """A run's network with its best weights, or with these."""
    backend.require_unforked()
    model = from_spec(run.spec())
    if fresh := transfer(arrays or run.weights(), model).fresh:
        raise UserError(f"{run.best_weights} does not fit {run.info_file}: it lacks {fresh[0]}.")
    return model
