"""Holds an export to its model before the export gets its name."""

import cv2
import numpy as np

from yolo_rs import onednn
from yolo_rs.backend import keras
from yolo_rs.errors import UserError
from yolo_rs.exporting.ranges import enclosing, moved
from yolo_rs.geometry import Array, nms
from yolo_rs.networks import build
from yolo_rs.spec import ModelSpec


def trial_image(spec: ModelSpec) -> Array:
    """Blotches of every brightness, as a batch of one."""
    size = spec.image_size
    coarse = np.random.default_rng(0).integers(
        0, 256, (size // 16,) * 2 + (spec.channels,), np.uint8
    )
    return cv2.resize(coarse, (size, size), interpolation=cv2.INTER_NEAREST)[None]


def _differs(what: str) -> UserError:
    return UserError(f"The export's {what} differ from the model's, so it was not kept.")


def check_candidates(
    network: keras.Model, spec: ModelSpec, boxes: Array, scores: Array, pixels: Array | None = None
) -> None:
    """Every prediction for the trial image, or `pixels`, against the network as it was trained."""
    pixels = onednn.paired(trial_image(spec) if pixels is None else pixels)
    wanted_boxes, wanted_scores = (x.numpy()[:1] for x in build.candidates(network, spec, pixels))
    found, wanted = enclosing(boxes[0]), enclosing(wanted_boxes[0])
    # Each edge has a bound, and so have the four together, which is the tighter for tiny boxes.
    near = np.abs(found - wanted) <= 0.5 + 0.02 * np.tile(wanted[:, 2:] - wanted[:, :2], 2)
    if not (near.all() and (moved(found, wanted) <= 0.1).all()):
        raise _differs("boxes")
    if not np.allclose(scores, wanted_scores, rtol=0.05, atol=1e-4):
        raise _differs("scores")


def check_best(served: Array, boxes: Array, scores: Array, floor: float, spec: ModelSpec) -> None:
    """A signature's first score for the trial image, against the best that our own NMS keeps."""
    ours = nms.select(boxes[0], scores[0], floor, spec.nms_iou)
    inside = np.clip(ours[0][:, :4], 0, spec.image_size)
    best = ours[1][(inside[:, 2:] > inside[:, :2]).all(axis=1)][:1]
    if not np.allclose(served[served > floor][:1].sum(), best.sum(), atol=2 * floor + 1e-3):
        raise _differs("detections")
