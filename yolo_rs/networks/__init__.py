"""The networks, as plain `keras.Model`s."""

from yolo_rs import backend  # noqa: F401  (before Keras, to import it quietly)
from yolo_rs.networks.build import build_network

__all__ = ["build_network"]
