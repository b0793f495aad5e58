"""A stand-in for a network that finds red and green patches exactly, to test all around it."""

import cv2
import numpy as np

from yolo_rs.config import ViewOptions, load_config
from yolo_rs.inference.detector import Detector
from yolo_rs.spec import Imagery

COLOURS = ((250, 20, 20), (20, 250, 20))


class BlobRunner:
    def __init__(self):
        self.seen = []

    def __call__(self, images, score):
        self.seen += list(images)
        results = []
        for image in images.astype(int):
            rows = [
                (x, y, x + width, y + height, kind)
                for kind in (0, 1)
                for x, y, width, height, _ in cv2.connectedComponentsWithStats(
                    np.uint8(image[..., kind] - image[..., 2] > 115), connectivity=4
                )[2][1:]
            ]
            rows = np.array(rows, np.float32).reshape(-1, 5)
            results.append(
                (rows[:, :4], np.full(len(rows), 0.9, np.float32), rows[:, 4].astype(int))
            )
        return results


def detector(imagery=None, settings=None, **viewing):
    config = load_config("rsod_yolov3_tiny", image_size=128, anchors="8x8,16x16", **settings or {})
    info = config.model_spec(("red", "=green"), imagery or Imagery(scale=1.0, whole_up_to=0))
    return Detector(BlobRunner(), info, ViewOptions(**viewing))


def painted(size, boxes, kinds=None):
    image = np.full((size[1], size[0], 3), 40, np.uint8)
    for i, (x1, y1, x2, y2) in enumerate(np.array(boxes, int).reshape(-1, 4)):
        image[y1:y2, x1:x2] = COLOURS[kinds[i] if kinds else 0]
    return image


def same_boxes(found, wanted, tolerance=0.01):
    wanted = np.array(wanted, float).reshape(-1, 4)
    assert len(found) == len(wanted), found
    errors = np.abs(found[:, None] - wanted).max(axis=2)
    assert (errors.min(axis=0, initial=np.inf) <= tolerance).all(), found
