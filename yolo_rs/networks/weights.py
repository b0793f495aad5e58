"""Moves weights between networks and named arrays."""

from typing import NamedTuple

import keras
from keras import ops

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


def transfer(arrays: dict[str, Array], model: keras.Model) -> Transfer:
    """Fills each convolution whose name and shape `arrays` shares."""
    known, result = variables(model), Transfer([], [])
    for conv in convolutions(model):
        names = [name for name in known if name.startswith((f"{conv.name}/", f"{conv.name}_bn/"))]
        if all(name in arrays and arrays[name].shape == known[name].shape for name in names):
            for name in names:
                known[name].assign(arrays[name])
            result.filled.append(conv.name)
        else:
            result.fresh.append(conv.name)
    return result


def load_network(run: Run) -> keras.Model:
    """A run's network with its best weights."""
    info, arrays = run.info(), run.weights()
    model = build_network(info.config, len(info.classes))
    if fresh := transfer(arrays, model).fresh:
        raise UserError(f"{run.best_weights} does not fit {run.info_file}: it lacks {fresh[0]}.")
    return model
