"""Writes a run as the next version of a SavedModel for TF Serving."""

import dataclasses
from pathlib import Path

import numpy as np

from yolo_rs import backend, files, onednn, runs
from yolo_rs.backend import keras, tf
from yolo_rs.exporting import serving, verify, versions
from yolo_rs.exporting.signatures import signatures
from yolo_rs.inference.detector import DEFAULT_LIMIT, SCORE_FLOOR
from yolo_rs.inference.runners.network import candidates_function
from yolo_rs.inference.runners.saved_model import SavedModelRunner
from yolo_rs.networks import folding, weights
from yolo_rs.spec import ModelSpec


def _save(
    network: keras.Model, spec: ModelSpec, folder: Path, floor: float, limit: int, whole: bool
) -> None:
    module = tf.Module()
    module.candidates = candidates_function(folding.for_export(network), spec, False)
    tf.saved_model.save(
        module, str(folder), signatures(module.candidates, spec, floor, limit, whole)
    )


def _try_out(network: keras.Model, spec: ModelSpec, folder: Path, name: str, floor: float) -> None:
    """Checks what was written, and keeps the requests that did so for the server's warm-up."""
    runner, pixels = SavedModelRunner(folder), verify.trial_image(spec)
    boxes, scores = (part.numpy()[:1] for part in runner.loaded.candidates(onednn.paired(pixels)))
    verify.check_candidates(network, spec, boxes, scores)
    served = runner.loaded.signatures["serving_pixels"](images=onednn.paired(pixels))
    verify.check_best(served["scores"].numpy()[0], boxes, scores, floor, spec)
    default = {"bands": np.zeros((1, 4, 4, spec.served_bands), np.float32)}
    if spec.takes_files:
        default = {"image_bytes": np.array([tf.io.encode_jpeg(pixels[0, :4, :4]).numpy()], object)}
    inputs = {key: tf.constant(onednn.paired(value)) for key, value in default.items()}
    runner.loaded.signatures["serving_default"](**inputs)
    requests = {"serving_default": default, "serving_pixels": {"images": pixels}}
    serving.write_warmup(folder, name, requests)


def export(
    model: files.PathLike | None,
    output: files.PathLike,
    score: float = SCORE_FLOOR,
    limit: int = DEFAULT_LIMIT,
    whole: bool = False,
    network: keras.Model | None = None,
) -> Path:
    """Exports a run's best weights in float32. Returns the new version's folder.

    With `whole`, the graph shrinks every image to its input, however large. A caller that
    has loaded those weights gives them as `network`.
    """
    run, base = runs.Run(runs.locate(model)), Path(output).expanduser()
    version = versions.next_free(base, "saved_model.pb")
    spec, network = run.spec(), network or weights.load_network(run)
    # The client tells versions apart by their descriptions, so those name their weights.
    spec = dataclasses.replace(spec, checksums={"weights": runs.checksum(run.best_weights)})
    with versions.writing(version, run) as partial, backend.file_errors(base):
        _save(network, spec, partial, score, limit, whole)
        _try_out(network, spec, partial, serving.model_name(base), score)
        serving.write_configs(base)
    return version
