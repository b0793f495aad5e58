"""Writes a run as a LiteRT model, in float32 or int8."""

import contextlib
import io
import re
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from ai_edge_litert.interpreter import Interpreter

from yolo_rs import console, files, runs
from yolo_rs.backend import keras, tf
from yolo_rs.boxes import Array
from yolo_rs.config import Config
from yolo_rs.exporting import checking, ranges, versions
from yolo_rs.networks import decoding, folding, weights

# In 8 bits a box's size would move in steps of several percent, and Mish's exponential would be
# all one value. The converter knows tensors only by their names.
_IN_FLOAT = re.compile(r"/output\d+|decode/|_mish")


def _converter(network: keras.Model, config: Config) -> tf.lite.TFLiteConverter:
    folded, size = folding.for_export(network), config.image_size

    def candidates(images: tf.Tensor) -> dict[str, tf.Tensor]:
        outputs = folded(decoding.to_input(images), training=False)
        with tf.name_scope("decode"):
            return dict(zip(("boxes", "scores"), decoding.decode(outputs, config), strict=True))

    spec = tf.TensorSpec((1, size, size, config.channels), tf.uint8, "images")
    function = tf.function(candidates, autograph=False).get_concrete_function(spec)
    return tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())


def convert(network: keras.Model, config: Config, samples: list[Array] | None = None) -> bytes:
    """With `samples`, squares like those it will see, the model is in int8."""

    def calibration() -> Iterator[list[Array]]:
        """It only marks the tensors. `ranges` does the rest."""
        return ([sample[None]] for sample in (samples or [])[:1])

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

        def quantise(calibrated: bytes) -> bytes:
            debugger.calibrated_model = calibrated
            return debugger.get_nondebug_quantized_model()

        return ranges.best(debugger.calibrated_model, quantise, samples)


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
    with versions.writing(version, run) as partial:
        (partial / runs.LITERT_FILE).write_bytes(content)
    return version
