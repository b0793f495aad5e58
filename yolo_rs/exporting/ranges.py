"""Chooses the range that each tensor's 256 steps cover in int8.

The converter's own choice, from extreme to extreme, can cost 20 points of mAP: a network may
respond to background with values many times those that tell one object from another.
"""

from collections.abc import Callable
from typing import TypeAlias

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from yolo_rs import machine
from yolo_rs.geometry import Array, oriented, upright

# The share of an image's values, at each end, that a range leaves out from the start. It is
# estimated from about this many of them.
_GIVEN_UP, _VALUES = 1e-4, 100_000
# Then the ranges of each scale shrink by this factor, for as long as that helps.
_SHRINK, _MOST_TRIES = 0.6, 6

_Outputs: TypeAlias = list[dict[str, Array]]


def _measure(calibrated: bytes, indices: list[int], samples: list[Array]) -> Array:
    """[tensors, 2]"""
    options = {"num_threads": machine.cores(), "experimental_preserve_all_tensors": True}
    interpreter = Interpreter(model_content=calibrated, **options)
    interpreter.allocate_tensors()
    ranges = np.zeros((len(indices), 2))
    for sample in samples:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], sample[None])
        interpreter.invoke()
        for row, index in zip(ranges, indices, strict=True):
            values = interpreter.tensor(index)().ravel()
            # An odd step meets every channel.
            values = np.sort(values[:: values.size // _VALUES * 2 + 1])
            rare = int(_GIVEN_UP * values.size)
            row[:] = min(row[0], values[rare]), max(row[1], values[-1 - rare])
    return ranges


def _outputs(content: bytes, samples: list[Array]) -> _Outputs:
    run = Interpreter(model_content=content, num_threads=machine.cores()).get_signature_runner()
    return [run(images=sample[None]) for sample in samples]


def enclosing(boxes: Array) -> Array:
    """A network's boxes as upright ones, which are the same for two numberings of one rectangle."""
    return oriented.as_rows(oriented.from_angles(boxes))[:, :4] if boxes.shape[1] == 5 else boxes


def moved(boxes: Array, wanted: Array) -> Array:
    """How far each of a network's boxes is from where it should be, in shares of its sides."""
    boxes, wanted = enclosing(boxes), enclosing(wanted)
    return (np.abs(boxes - wanted) / np.tile(upright.sides(wanted) + 1, 2)).sum(axis=1)


def _error(outputs: _Outputs, wanted: _Outputs) -> float:
    """How far scores and likely boxes have moved. Each image counts alike, however crowded."""
    total = 0.0
    for ours, theirs in zip(outputs, wanted, strict=True):
        best, boxes = theirs["scores"][0].max(axis=1), theirs["boxes"][0]
        likely = best > 0.01
        shifts = np.minimum(moved(ours["boxes"][0, likely], boxes[likely]), 1)
        scores = np.square(ours["scores"] - theirs["scores"]).sum()
        total += (scores + best[likely] ** 2 @ shifts**2) / (best @ best + 1)
    return total


def best(
    calibrated: bytes, quantise: Callable[[bytes], bytes], samples: list[Array], search: bool
) -> bytes:
    """The int8 model. With `search`, that which stays nearest to the float one on the samples."""
    model = schema.ModelT.InitFromPackedBuf(calibrated)
    graph = model.subgraphs[0]
    made = sorted({int(index) for operator in graph.operators for index in operator.outputs})
    indices = [i for i in made if getattr(graph.tensors[i].quantization, "max", None) is not None]
    tensors = [graph.tensors[i] for i in indices]

    def with_ranges(ranges: Array) -> bytes:
        for tensor, (low, high) in zip(tensors, ranges.tolist(), strict=True):
            low, high = (0, 255) if tensor.name == b"Cast" else (low, high)  # The pixels.
            tensor.quantization.min, tensor.quantization.max = [low], [high]
        builder = flatbuffers.Builder(len(calibrated))
        builder.Finish(model.Pack(builder), b"TFL3")
        return quantise(bytes(builder.Output()))

    ranges = _measure(calibrated, indices, samples)
    if not search:
        return with_ranges(ranges)
    wanted = _outputs(calibrated, samples)

    def attempt(ranges: Array) -> tuple[float, bytes]:
        content = with_ranges(ranges)
        return _error(_outputs(content, samples), wanted), content

    error, content = attempt(ranges)
    # Padding adds a few rows, so the scale of a tensor is the rounded logarithm of its height.
    heights = np.array([t.shape[1] if len(t.shape) == 4 else 0 for t in tensors])
    levels = np.round(np.log2(len(samples[0]) / np.maximum(heights, 1)))
    for level in np.unique(levels[heights > 0])[::-1]:
        for _ in range(_MOST_TRIES):
            narrower = ranges * np.where((levels == level) & (heights > 0), _SHRINK, 1)[:, None]
            tried = attempt(narrower)
            if tried[0] >= error:
                break
            ranges, (error, content) = narrower, tried
    return content
