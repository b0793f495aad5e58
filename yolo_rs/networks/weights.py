"""Moves weights between networks and named arrays."""

import collections
from typing import NamedTuple

import keras
import numpy as np
from keras import ops

from yolo_rs import backend
from yolo_rs.boxes import Array
from yolo_rs.errors import UserError
from yolo_rs.networks.blocks import convolutions
from yolo_rs.networks.build import build_network
from yolo_rs.runs import Run


class Transfer(NamedTuple):
    """The names of the convolutions that were filled, with their batch norms, and of the rest."""

    filled: list[str]
    fresh: list[str]


def variables(model: keras.Model) -> dict[str, keras.Variable]:
    """Every variable under its stored name, such as `stem_bn/gamma`."""
    return {f"{layer.name}/{w.name}": w for layer in model.layers for w in layer.weights}


def get_arrays(model: keras.Model) -> dict[str, Array]:
    return {name: ops.convert_to_numpy(w) for name, w in variables(model).items()}


def _for_bands(kernel: Array, channels: int) -> Array:
    """A first layer for another number of bands, which answers to grey as the old one did."""
    old = np.arange(channels) % kernel.shape[2]
    spread = kernel[:, :, old] / np.bincount(old)[old, None]
    return spread + kernel[:, :, channels:].sum(axis=2, keepdims=True) / channels


def transfer(arrays: dict[str, Array], model: keras.Model) -> Transfer:
    """Fills each convolution whose name and shape `arrays` shares. The first adapts to bands."""
    known, result = variables(model), Transfer([], [])
    first, channels = f"{convolutions(model)[0].name}/kernel", model.input_shape[-1]
    if first in arrays and arrays[first].shape[2] != channels:
        arrays = arrays | {first: _for_bands(arrays[first], channels)}
    by_layer = collections.defaultdict(list)
    for name in known:
        by_layer[name.partition("/")[0]].append(name)
    for conv in convolutions(model):
        names = by_layer[conv.name] + by_layer[f"{conv.name}_bn"]
        if all(name in arrays and arrays[name].shape == known[name].shape for name in names):
            for name in names:
                known[name].assign(arrays[name].astype(np.float32))
            result.filled.append(conv.name)
        else:
            result.fresh.append(conv.name)
    return result


def load_network(run: Run, arrays: dict[str, Array] | None = None) -> keras.Model:
    """A run's network with its best weights, or with these."""
    backend.require_unforked()
    info, arrays = run.info(), arrays or run.weights()
    model = build_network(info.config, len(info.classes))
    if fresh := transfer(arrays, model).fresh:
        raise UserError(f"{run.best_weights} does not fit {run.info_file}: it lacks {fresh[0]}.")
    return model
