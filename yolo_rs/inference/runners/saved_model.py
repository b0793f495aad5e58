"""Runs an exported SavedModel."""

from pathlib import Path

from yolo_rs.backend import tf
from yolo_rs.boxes import Array
from yolo_rs.errors import UserError
from yolo_rs.inference.runners import Kept, from_signature, in_batches


class SavedModelRunner:
    def __init__(self, folder: Path) -> None:
        try:
            self.loaded = tf.saved_model.load(str(folder))
        except (OSError, ValueError, tf.errors.OpError) as error:
            cause = str(error).splitlines()[0]
            raise UserError(f"{folder} does not load ({cause}): export it again.") from None

    def __call__(self, images: Array, score: float) -> list[Kept]:
        results = []
        for batch in in_batches(images):
            outputs = self.loaded.signatures["serving_pixels"](images=batch)
            results += from_signature({k: v.numpy() for k, v in outputs.items()}, score)
        return results
