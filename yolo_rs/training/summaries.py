"""What a run shows in TensorBoard."""

from collections.abc import Sequence
from pathlib import Path

import tensorflow as tf

from yolo_rs.boxes import Array
from yolo_rs.imagery import drawing
from yolo_rs.pipeline.assign import Targets


class Summaries:
    def __init__(self, folder: Path) -> None:
        self._writer = tf.summary.create_file_writer(str(folder), flush_millis=10_000)

    def scalars(self, values: dict[str, float], step: int) -> None:
        with self._writer.as_default(step):
            for name, value in values.items():
                tf.summary.scalar(name, value)

    def picture(self, name: str, picture: Array, step: int) -> None:
        with self._writer.as_default(step):
            tf.summary.image(name, picture[None])

    def batch(self, images: tf.Tensor, targets: Targets, names: Sequence[str], step: int) -> None:
        """Shows the start of an augmented batch with the boxes that it teaches."""
        parts = (x[:8].numpy() for x in (images, targets.boxes, targets.classes))
        pictures = [
            drawing.draw(image, boxes[classes >= 0], classes[classes >= 0], names)
            for image, boxes, classes in zip(*parts, strict=True)
        ]
        self.picture("train/augmented_batch", drawing.sheet(pictures, 4), step)

    def close(self) -> None:
        self._writer.close()
