"""Exports for serving."""

from yolo_rs import backend  # noqa: F401  (before TensorFlow, to import it quietly)
