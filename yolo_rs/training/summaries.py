"""What a run shows in TensorBoard."""

import contextlib
import os
from pathlib import Path

from yolo_rs import backend
from yolo_rs.backend import tf
from yolo_rs.datasets import Record
from yolo_rs.evaluation import pictures
from yolo_rs.geometry import Array
from yolo_rs.imagery import drawing
from yolo_rs.inference.detections import Detections
from yolo_rs.recipes.assignment import Targets
from yolo_rs.spec import ModelSpec

_RECORD_FRAME = 16  # Bytes of length and checksums round each event.


def _cut_after(folder: Path, step: int) -> None:
    """Drops what a killed run wrote past its checkpoint, so that each curve stays one line."""
    for path in folder.glob("events.out.tfevents.*"):
        kept = 0
        with contextlib.suppress(tf.errors.DataLossError):  # The last event may be half-written.
            for event in tf.compat.v1.io.tf_record_iterator(str(path)):
                if tf.compat.v1.Event.FromString(event).step > step:
                    break
                kept += len(event) + _RECORD_FRAME
        os.truncate(path, kept)


class Summaries:
    def __init__(self, folder: Path, first_step: int) -> None:
        self._folder = folder
        self.wants_batch = True  # The first one is shown, and one after each validation.
        _cut_after(folder, first_step)
        with backend.file_errors(folder):
            self._writer = tf.summary.create_file_writer(str(folder), flush_millis=10_000)

    def scalars(self, values: dict[str, float], step: int) -> None:
        with backend.file_errors(self._folder), self._writer.as_default(step):
            for name, value in values.items():
                tf.summary.scalar(name, value)

    def _picture(self, name: str, picture: Array, step: int) -> None:
        with backend.file_errors(self._folder), self._writer.as_default(step):
            tf.summary.image(name, picture[None])

    def batch(self, images: tf.Tensor, targets: Targets, spec: ModelSpec, step: int) -> None:
        """Shows the start of an augmented batch with the boxes that it trains on."""
        self.wants_batch = False
        shown = tf.gather(images, [0, 1, min(2, images.shape[-1] - 1)], axis=-1)
        parts = (x[:8].numpy() for x in (shown, targets.boxes, targets.classes))
        drawn = [
            drawing.draw(
                image,
                boxes[classes >= 0],
                classes[classes >= 0],
                spec.classes,
                shape=spec.head.shape,
            )
            for image, boxes, classes in zip(*parts, strict=True)
        ]
        self._picture("train/augmented_batch", drawing.sheet(drawn, 4), step)

    def validation(
        self, scores: dict[str, float], val: list[Record], found: list[Detections], step: int
    ) -> None:
        self.scalars(scores, step)
        self.wants_batch = True
        samples = pictures.beside_truth(val, found, found[0].names, count=4, size=416)
        self._picture("val/truth_and_detections", samples, step)

    def flush(self) -> None:
        with backend.file_errors(self._folder):
            self._writer.flush()

    def close(self) -> None:
        with contextlib.suppress(tf.errors.OpError):  # A full disk has been reported already.
            self._writer.close()
