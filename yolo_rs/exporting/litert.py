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
from yolo_rs.exporting import equalising, ranges, verify, versions
from yolo_rs.geometry import Array
from yolo_rs.networks import build, folding, weights
from yolo_rs.networks.layers import Mish, OutputConv
from yolo_rs.spec import ModelSpec


def _kept_in_float(network: keras.Model) -> re.Pattern[str]:
    """Matches the tensors that int8 would spoil, since the converter knows only their names.

    A box's size would move in steps of several percent, and Mish's exponential would be one value.
    """
    names = [f"/{x.name}" for x in network.layers if isinstance(x, OutputConv | Mish)]
    return re.compile("|".join([*names, f"{build.DECODING_SCOPE}/", "Call"]))


def _converter(
    network: keras.Model, spec: ModelSpec, samples: list[Array] | None
) -> tf.lite.TFLiteConverter:
    folded, size = folding.for_export(network), spec.image_size
    if samples:
        equalising.equalise(folded, samples)

    def candidates(images: tf.Tensor) -> dict[str, tf.Tensor]:
        return dict(zip(("boxes", "scores"), build.candidates(folded, spec, images), strict=True))

    pixels = tf.TensorSpec((1, size, size, spec.channels), tf.uint8, "images")
    function = tf.function(candidates, autograph=False).get_concrete_function(pixels)
    return tf.lite.TFLiteConverter.from_concrete_functions([function], tf.Module())


def convert(
    network: keras.Model, spec: ModelSpec, samples: list[Array] | None = None, search: bool = True
) -> bytes:
    """With `samples`, squares like those it will see, the model is in int8.

    A `search` for the best ranges takes several times as long.
    """

    def calibration() -> Iterator[list[Array]]:
        """It only marks the tensors. `ranges` does the rest."""
        return ([sample[None]] for sample in (samples or [])[:1])

    quiet = console.without_native_logs(), contextlib.redirect_stdout(io.StringIO())
    with quiet[0], quiet[1], warnings.catch_warnings(action="ignore"):
        converter = _converter(network, spec, samples)
        if not samples:
            return converter.convert()
        converter.optimizations = [tf.lite.Optimize.DEFAULT]
        converter.representative_dataset = calibration
        debugger = tf.lite.experimental.QuantizationDebugger(converter=converter)
        tensors = Interpreter(model_content=debugger.calibrated_model).get_tensor_details()
        names = (tensor["name"] for tensor in tensors)
        debugger.options.denylisted_nodes = [*filter(_kept_in_float(network).search, names)]

        def quantise(calibrated: bytes) -> bytes:
            debugger.calibrated_model = calibrated
            return debugger.get_nondebug_quantized_model()

        return ranges.best(debugger.calibrated_model, quantise, samples, search)


def _check(content: bytes, network: keras.Model, spec: ModelSpec) -> None:
    with console.without_native_logs():
        run = Interpreter(model_content=content).get_signature_runner()
        outputs = run(images=verify.trial_image(spec))
    verify.check_candidates(network, spec, np.asarray(outputs["boxes"]), outputs["scores"])


def export(
    model: files.PathLike | None, output: files.PathLike, samples: list[Array] | None = None
) -> Path:
    """Returns the new version's folder. With `samples` to calibrate on, it is in int8."""
    run = runs.Run(runs.locate(model))
    version = versions.next_free(Path(output).expanduser(), runs.LITERT_FILE)
    spec, network = run.spec(), weights.load_network(run)
    content = convert(network, spec, samples)
    if not samples:
        _check(content, network, spec)
    with versions.writing(version, run) as partial:
        (partial / runs.LITERT_FILE).write_bytes(content)
    return version
