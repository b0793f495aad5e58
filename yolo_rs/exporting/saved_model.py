"""Writes a run as the next version of a SavedModel for TF Serving."""

from pathlib import Path

import tensorflow as tf

from yolo_rs import files, runs
from yolo_rs.exporting.signatures import signatures
from yolo_rs.inference.detector import DEFAULT_LIMIT, SCORE_FLOOR
from yolo_rs.networks import folding, weights


def export(
    model: files.PathLike,
    output: files.PathLike,
    score: float = SCORE_FLOOR,
    limit: int = DEFAULT_LIMIT,
) -> Path:
    """Exports a run's best weights in float32. Returns the new version's folder."""
    run, base = runs.Run(model), Path(output).expanduser()
    info, folded = run.info(), folding.fold(weights.load_network(run))
    for layer in folded.layers:
        if isinstance(layer, folding.FoldedConv):
            # A tensor is stored once, in the outer graph. An array would be copied into every
            # function that leads to it, which takes gigabytes for a full network.
            layer.kernel = tf.constant(layer.kernel)
    taken = [int(path.name) for path in base.glob("*") if path.name.isdecimal()]
    version = base / str(max(taken, default=0) + 1)
    # The server loads any folder with an integer name, complete or not.
    with files.atomically(version) as partial:
        tf.saved_model.save(tf.Module(), str(partial), signatures(folded, info, score, limit))
        info.write(partial / runs.EXPORT_FILE)
    return version
