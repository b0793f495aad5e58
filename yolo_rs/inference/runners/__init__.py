"""Runners turn letterboxed pixels into boxes. `detector.Runner` says how."""

from yolo_rs import backend  # noqa: F401  (before TensorFlow, to import it quietly)
