"""Runners turn squares of pixels into boxes. Each imports its own runtime."""

from typing import NamedTuple, Protocol, TypeAlias

import numpy as np

from yolo_rs import console
from yolo_rs.geometry import Array

BATCH = 8

Kept: TypeAlias = tuple[Array, Array, Array]  # An image's rows, scores and classes after NMS.


class Shapes(NamedTuple):
    """What an exported network takes and gives."""

    image_size: int
    channel_count: int
    class_count: int


class Runner(Protocol):
    def __call__(self, images: Array, score: float) -> list[Kept]:
        """Takes uint8 [batch, size, size, channels], and keeps what scores above `score`."""


def in_batches(images: Array) -> list[Array]:
    return [images[first : first + BATCH] for first in range(0, len(images), BATCH)]


def from_signature(outputs: dict[str, Array], score: float) -> list[Kept]:
    """Reads the padded outputs of a serving signature."""
    results = []
    for i, scores in enumerate(outputs["scores"]):
        keep = scores > score  # Padding scores 0.
        if outputs["truncated"][i] and keep.all():
            console.say(f"An image has over {len(keep)} detections: raise export's --limit.")
        boxes, classes = outputs["boxes"][i, keep], outputs["classes"][i, keep]
        if "corners" in outputs:
            boxes = np.hstack([boxes, outputs["corners"][i, keep].reshape(-1, 8)])
        results.append((boxes.astype(np.float32), scores[keep].astype(np.float32), classes))
    return results
