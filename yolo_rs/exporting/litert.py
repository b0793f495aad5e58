"""Writes a run as a LiteRT model, in float32 or int8."""

import contextlib
import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter

from yolo_rs import console, files, runs
from yolo_rs.backend import keras, tf
from yolo_rs.boxes import Array
from yolo_rs.config import Config
from yolo_rs.exporting import checking, versions
from yolo_rs.networks import decoding, folding, weights

# In 8 bits a box's size would move in steps of several percent, and Mish's exponential would be
# all one value. The converter knows tensors only by their names.
_IN_FLOAT = re.compile(r"/output\d+|decode/|_mish")
# The share of an image's values, at each end, that a tensor's range may leave out. It is estimated
# from about this many of them.
_GIVEN_UP, _VALUES = 1e-4, 200_000


def _converter(network: keras.Model, config: Config) -> tf.lite.TFLiteConverter:
    folded, size = folding.for_export(network), config.image_size

    def candidates(images: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = folded(decoding.to_input(images), training=False)
        with tf.name_scope("decode"):
            return dict(zip(("boxes", "scores"), decoding.decode(outputs, config), strict=True))

    spec = tf.TensorSpec((1, size, size, config.channels), tf.uint8, "images")
    function = tf.function(candidates, autograph=False).get_concrete_function(spec)
    return tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())


def _narrowed(calibrated: bytes, samples: list[Array]) -> bytes:
    """The converter spreads a tensor's 256 steps between its extremes, which lie tens of standard
    deviations out. This gives up the rarest values of each image for steps several times finer.
    """
    interpreter = Interpreter(model_content=calibrated, experimental_preserve_all_tensors=True)
    interpreter.allocate_tensors()
    model = schema.ModelT.InitFromPackedBuf(calibrated)
    graph = model.subgraphs[0]
    made = {int(index) for operator in graph.operators for index in operator.outputs}
    ranges = {
        i: [0.0, 0.0]
        for i in made
        if getattr(graph.tensors[i].quantization, "max", None) is not None
    }
    for sample in samples:
        interpreter.set_tensor(int(graph.inputs[0]), sample[None])
        interpreter.invoke()
        for index, (low, high) in ranges.items():
            values = interpreter.get_tensor(index).ravel()
            values = values[:: values.size // _VALUES * 2 + 1]  # An odd step meets every channel.
            rare = int(_GIVEN_UP * values.size)
            ends = np.partition(values, (rare, -1 - rare))
            ranges[index] = [min(low, ends[rare]), max(high, ends[-1 - rare])]
    for index, (low, high) in ranges.items():
        if graph.tensors[index].name != b"Cast":  # The pixels are 256 steps already.
            graph.tensors[index].quantization.min = [float(low)]
            graph.tensors[index].quantization.max = [float(high)]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())


def convert(network: keras.Model, config: Config, samples: list[Array] | None = None) -> bytes:
    """With `samples`, squares like those it will see, the model is in int8."""

    def calibration() -> Iterator[list[Array]]:
        return ([sample[None]] for sample in samples or ())

    quiet = console.without_native_logs(), contextlib.redirect_stdout(io.StringIO())
    with quiet[0], quiet[1], warnings.catch_warnings(action="ignore"):
        converter = _converter(network, config)
        if not samples:
            return converter.convert()
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = calibration
        debugger = tf.lite.experimental.QuantizationDebugger(converter=converter)
        tensors = Interpreter(model_content=debugger.calibrated_model).get_tensor_details()
        debugger.options.denylisted_nodes = [
            t["name"] for t in tensors if _IN_FLOAT.search(t["name"]) or "Call" in t["name"]
        ]
        debugger.calibrated_model = _narrowed(debugger.calibrated_model, samples)
        return debugger.get_nondebug_quantized_model()


def _check(content: bytes, network: keras.Model, config: Config) -> None:
    with console.without_native_logs():
        run = Interpreter(model_content=content).get_signature_runner()
        outputs = run(images=checking.trial_image(config))
    checking.check_candidates(network, config, np.asarray(outputs["boxes"]), outputs["scores"])


def export(
    model: files.PathLike | None, output: files.PathLike, samples: list[Array] | None = None
) -> Path:
    """Returns the new version's folder. With `samples` to calibrate on, it is in int8."""
    run = runs.Run(runs.locate(model))
    version = versions.next_free(Path(output).expanduser(), runs.LITERT_FILE)
    info, network = run.info(), weights.load_network(run)
    content = convert(network, info.config, samples)
    if not samples:
        _check(content, network, info.config)
    with versions.writing(version, info) as partial:
        (partial / runs.LITERT_FILE).write_bytes(content)
    return version
