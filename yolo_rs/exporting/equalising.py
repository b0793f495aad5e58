"""Cross-layer equalisation (Nagel et al., 2019), which prepares a network for int8.

A tensor's 256 steps are shared by all its channels, so a channel of small values gets few of them.
ReLU commutes with a positive factor. The convolutions that write a channel can therefore enlarge
it, and those that read it shrink it again, while the network computes the same.
"""

import collections
from typing import Any

import numpy as np
from keras import layers, ops

from yolo_rs.backend import keras
from yolo_rs.geometry import Array
from yolo_rs.networks import build
from yolo_rs.networks.folding import FoldedConv, Resize

# A factor on a channel of their input is the same factor on their output.
_PASSING = (
    layers.ReLU,
    layers.LeakyReLU,
    layers.Add,
    layers.ZeroPadding2D,
    layers.MaxPooling2D,
    Resize,
)
# Ranges are evened out to this power. In full, the readers' weights would become uneven instead.
STRENGTH, MOST_GAIN = 0.5, 8.0
_IMAGES = 16


def _inputs(layer: layers.Layer) -> list[Any]:
    return keras.tree.flatten(layer.input)


def _spaces(model: keras.Model) -> list[list[Any]]:
    """Sets of tensors that must be scaled together, and that only convolutions write and read."""
    space = {id(t): [t] for layer in model.layers[1:] for t in (layer.output, *_inputs(layer))}
    written = {id(x.output) for x in model.layers if isinstance(x, (FoldedConv, *_PASSING))}
    fixed = (space.keys() - written) | {*map(id, model.outputs)}
    for layer in model.layers[1:]:
        tensors = [layer.output, *_inputs(layer)]
        if isinstance(layer, _PASSING):
            joined = [*{id(t): t for each in tensors for t in space[id(each)]}.values()]
            space |= {id(tensor): joined for tensor in joined}
        elif not isinstance(layer, FoldedConv):
            fixed |= {*map(id, tensors)}
    distinct = {id(tensors): tensors for tensors in space.values()}.values()
    return [tensors for tensors in distinct if fixed.isdisjoint(map(id, tensors))]


def equalise(model: keras.Model, samples: list[Array]) -> None:
    """Changes the weights of a folded network, by its values on these squares of pixels."""
    writers = {id(x.output): x for x in model.layers if isinstance(x, FoldedConv)}
    readers = collections.defaultdict(list)
    for layer in model.layers[1:]:
        for tensor in _inputs(layer):
            readers[id(tensor)].append(layer)
    if not (spaces := _spaces(model)):
        return
    # A ReLU is fused with the layer before it, whose own output is then never stored.
    stored = [
        [t for t in tensors if not any(isinstance(x, layers.ReLU) for x in readers[id(t)])]
        for tensors in spaces
    ]
    probe = keras.Function(
        model.inputs, [tensors or own for tensors, own in zip(stored, spaces, strict=True)]
    )
    reach = [np.zeros(tensors[0].shape[-1]) for tensors in spaces]
    for sample in samples[:: len(samples) // _IMAGES + 1]:
        for total, values in zip(reach, probe([build.to_input(sample[None])]), strict=True):
            total += np.max([ops.max(ops.abs(x), axis=(0, 1, 2)) for x in values], axis=0)
    for tensors, own in zip(spaces, reach, strict=True):
        gain = np.minimum(((own.max() + 1e-9) / (own + 1e-9)) ** STRENGTH, MOST_GAIN)
        for tensor in tensors:
            if writer := writers.get(id(tensor)):
                writer.scale_outputs(gain)
            for reader in readers[id(tensor)]:
                if isinstance(reader, FoldedConv):
                    reader.scale_inputs(1 / gain)
