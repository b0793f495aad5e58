"""Runs an exported SavedModel."""

from pathlib import Path

import tensorflow as tf

from yolo_rs import console
from yolo_rs.boxes import Array
from yolo_rs.errors import UserError


class SavedModelRunner:
    def __init__(self, folder: Path) -> None:
        try:
            self._loaded = tf.saved_model.load(str(folder))
        except (OSError, ValueError, tf.errors.OpError) as error:
            cause = str(error).splitlines()[0]
            raise UserError(f"{folder} does not load ({cause}): export it again.") from None

    def __call__(self, images: Array, score: float) -> list[tuple[Array, Array, Array]]:
        outputs = self._loaded.signatures["serving_pixels"](images=images)
        found = {name: value.numpy() for name, value in outputs.items()}
        results = []
        for i, scores in enumerate(found["scores"]):
            keep = scores > score  # Padding scores 0.
            if found["truncated"][i] and keep.all():
                console.say(f"An image has over {len(keep)} detections: raise export's --limit.")
            results.append((found["boxes"][i, keep], scores[keep], found["classes"][i, keep]))
        return results
