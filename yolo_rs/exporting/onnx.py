"""Writes a run as an ONNX model in the form that Deepness, a plug-in of QGIS, reads."""

import contextlib
import io
import json
import logging
import os
from pathlib import Path
from typing import Any

import numpy as np

from yolo_rs import console, files, runs
from yolo_rs.backend import keras, tf
from yolo_rs.config import ViewOptions
from yolo_rs.errors import UserError
from yolo_rs.exporting import verify, versions
from yolo_rs.imagery import policy
from yolo_rs.networks import build, folding, weights
from yolo_rs.spec import ModelSpec

OPSET = 15
_TYPES = {"upright": "YOLO_Ultralytics", "oriented": "YOLO_Ultralytics_obb"}


def _band_numbers(spec: ModelSpec) -> list[int]:
    """Which of a raster's bands each channel of the network is, from 0."""
    return np.resize(np.subtract(spec.bands or (1, 2, 3), 1), spec.channels).tolist()


def _metadata(spec: ModelSpec) -> dict[str, Any]:
    scores, resolution = spec.scores(), spec.imagery.resolution
    return {
        "model_type": "Detector",
        "det_type": _TYPES[spec.head.shape],
        "class_names": dict(enumerate(spec.classes)),
        "tile_size": spec.image_size,
        "tiles_overlap": round(100 * policy.overlap_for(spec, ViewOptions())),
        "det_conf": float(np.median(scores)),  # Deepness has one for all classes.
        "det_iou_thresh": spec.nms_iou,
        "class_thresholds": dict(enumerate(scores)),
    } | ({"resolution": round(100 * resolution, 3)} if resolution else {})


def _convert(network: keras.Model, spec: ModelSpec) -> bytes:
    import tf2onnx  # It imports TensorFlow, which `backend` has to do first.

    folded, bands, size = folding.fold(network), _band_numbers(spec), spec.image_size

    def predictions(images: tf.Tensor) -> dict[str, tf.Tensor]:
        """From [1, bands, size, size], 0 to 1, to [1, box + classes + any angle, predictions]."""
        if bands != [*range(len(bands))]:
            images = tf.gather(images, bands, axis=1)
        outputs = folded(tf.transpose(images, (0, 2, 3, 1)))
        boxes, scores = build.coder_for(spec.head).decode(outputs, size)
        if spec.head.shape == "oriented":
            parts = [boxes[..., :4], scores, boxes[..., 4:]]
        else:
            parts = [(boxes[..., :2] + boxes[..., 2:]) / 2, boxes[..., 2:] - boxes[..., :2], scores]
        return {"output": tf.transpose(tf.concat(parts, axis=-1), (0, 2, 1))}

    signature = [tf.TensorSpec((1, max(bands) + 1, size, size), name="images")]
    logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
    with console.without_native_logs(), contextlib.redirect_stdout(io.StringIO()):
        function = tf.function(predictions, autograph=False)
        model = tf2onnx.convert.from_function(function, signature, OPSET)[0]
    # ONNX has withdrawn this mode. For whole factors, the other is the same.
    for attribute in (a for node in model.graph.node for a in node.attribute):
        if attribute.s == b"tf_half_pixel_for_nn":
            attribute.s = b"asymmetric"
    for key, value in _metadata(spec).items():
        model.metadata_props.add(key=key, value=json.dumps(value))
    return model.SerializeToString()


def _check(content: bytes, network: keras.Model, spec: ModelSpec) -> None:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # It is read on import.
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    bands, pixels = _band_numbers(spec), verify.trial_image(spec)
    raster = np.zeros((1, max(bands) + 1, *pixels.shape[1:3]), np.uint8)
    raster[:, bands] = pixels.transpose(0, 3, 1, 2)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    output = session.run(None, {"images": raster / np.float32(255)})[0].transpose(0, 2, 1)
    centres, sides, scores, angles = np.split(output, [2, 4, 4 + len(spec.classes)], axis=-1)
    parts = [centres, sides, angles] if angles.size else [centres - sides / 2, centres + sides / 2]
    shown = raster[:, bands].transpose(0, 2, 3, 1)
    verify.check_candidates(network, spec, np.concatenate(parts, axis=-1), scores, shown)


def export(model: files.PathLike | None, output: files.PathLike) -> Path:
    """Returns the new version's folder."""
    run = runs.Run(runs.locate(model))
    spec, version = run.spec(), versions.next_free(Path(output).expanduser(), runs.ONNX_FILE)
    if spec.head.shape not in _TYPES:
        raise UserError(
            "Deepness reads boxes, and this model finds points: use `detect` for a map."
        )
    if spec.stretch != "auto":
        raise UserError(
            f"Deepness feeds 8-bit values as they are, and this model needs "
            f"--stretch={spec.stretch}: train one on 8-bit imagery, or use `detect` for a map."
        )
    network = weights.load_network(run)
    _check(content := _convert(network, spec), network, spec)
    with versions.writing(version, run) as partial:
        (partial / runs.ONNX_FILE).write_bytes(content)
    if not spec.imagery.resolution:
        console.say("The model does not know its ground resolution: set it in Deepness.")
    return version
