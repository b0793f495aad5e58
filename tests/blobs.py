"""A stand-in for a network that finds red and green patches exactly, to test all around it."""

import cv2
import numpy as np

from yolo_rs.config import ViewOptions, load_config
from yolo_rs.geometry import oriented
from yolo_rs.inference.detector import Detector
from yolo_rs.spec import Imagery

COLOURS = ((250, 20, 20), (20, 250, 20))


def _rows(mask, is_oriented):
    count, patches, boxes, _ = cv2.connectedComponentsWithStats(np.uint8(mask), connectivity=4)
    if not is_oriented:
        return [(x, y, x + width, y + height) for x, y, width, height, _ in boxes[1:]]
    pixels = (np.argwhere(patches == i)[:, None, ::-1] for i in range(1, count))
    corners = [oriented.around((p + [[0.1, 0.1], [0.9, 0.9]]).reshape(-1, 2)) for p in pixels]
    return [*oriented.as_rows(np.reshape(corners, (-1, 4, 2)))]


class BlobRunner:
    def __init__(self, is_oriented=False):
        self.seen, self.is_oriented = [], is_oriented

    def __call__(self, images, score):
        self.seen += list(images)
        results = []
        for image in images.astype(np.int16):
            rows = [
                (*row, kind)
                for kind in (0, 1)
                for row in _rows(image[..., kind] - image[..., 2] > 115, self.is_oriented)
            ]
            rows = np.array(rows, np.float32).reshape(-1, 13 if self.is_oriented else 5)
            results.append(
                (rows[:, :-1], np.full(len(rows), 0.9, np.float32), rows[:, -1].astype(int))
            )
        return results


def detector(imagery=None, settings=None, **viewing):
    config = load_config("rsod_yolov3_tiny", image_size=128, anchors="8x8,16x16", **settings or {})
    info = config.model_spec(("red", "=green"), imagery or Imagery(scale=1.0, whole_up_to=0))
    return Detector(BlobRunner(config.shape == "oriented"), info, ViewOptions(**viewing))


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
