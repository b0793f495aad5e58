"""Runs an exported SavedModel."""

from pathlib import Path

from yolo_rs.backend import tf
from yolo_rs.boxes import Array
from yolo_rs.errors import UserError
from yolo_rs.inference.runners import BATCH, Kept, from_signature


class SavedModelRunner:
    def __init__(self, folder: Path) -> None:
        try:
            self.loaded = tf.saved_model.load(str(folder))
        except (OSError, ValueError, tf.errors.OpError) as error:
            cause = str(error).splitlines()[0]
            raise UserError(f"{folder} does not load ({cause}): export it again.") from None

    def __call__(self, images: Array, score: float) -> list[Kept]:
        results = []
        for first in range(0, len(images), BATCH):
            outputs = self.loaded.signatures["serving_pixels"](images=images[first : first + BATCH])
            results += from_signature({k: v.numpy() for k, v in outputs.items()}, score)
        return results
