"""Labelled images in memory, at any size, and how they are written as a COCO data set."""

import contextlib
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from yolo_rs import files
from yolo_rs.datasets.record import NORMAL, Record
from yolo_rs.geometry import Array
from yolo_rs.imagery import sources
from yolo_rs.imagery.bands import Bands
from yolo_rs.imagery.image import Window


class Picture(NamedTuple):
    name: str  # Without a suffix.
    pixels: Array  # RGB.
    boxes: Array
    labels: Array  # Each box's class name.
    ignored: Array  # Whether each box is neither an object nor background.

    @classmethod
    def of(
        cls, record: Record, classes: Sequence[str], scale: float, window: Window | None = None
    ) -> "Picture":
        """A record's image, or a window of it, resampled by `scale`."""
        window = window or record.window
        record, sides = record.touching(window), np.subtract(window[2:], window[:2])
        size = np.maximum(np.round(sides * scale), 1).astype(int)
        with contextlib.closing(sources.open_image(record.image, Bands(for_show=True))) as image:
            pixels = image.read(window, *size.tolist()).pixels
        boxes = (record.boxes - window[:2] * 2) * np.tile(size / sides, 2)
        name = Path(record.name).with_suffix("").as_posix().replace("/", "_")
        return cls(name, pixels, boxes, np.array(classes)[record.classes], record.kinds != NORMAL)

    def where(self, keep: Array) -> "Picture":
        return Picture(self.name, self.pixels, *(values[keep] for values in self[2:]))

    def encoded(self, quality: int) -> bytes:
        """As WebP, which takes a third less room than a JPEG that looks as good."""
        options = [cv2.IMWRITE_WEBP_QUALITY, quality]
        return cv2.imencode(".webp", self.pixels[..., ::-1], options)[1].tobytes()


def write_coco(
    folder: Path, split: str, classes: Sequence[str], pictures: Iterable[Picture], quality: int
) -> None:
    """Writes `split`.json and its images."""
    (folder / split).mkdir(parents=True, exist_ok=True)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for number, picture in enumerate(pictures):
        name, (height, width) = f"{split}/{picture.name}.webp", picture.pixels.shape[:2]
        (folder / name).write_bytes(picture.encoded(quality))
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        for box, label, is_ignored in zip(*picture[2:], strict=True):
            box = np.clip(box, 0, [width, height] * 2)
            annotations.append(
                {
                    "id": len(annotations),
                    "image_id": number,
                    "category_id": classes.index(label),
                    "bbox": np.round([*box[:2], *(box[2:] - box[:2])], 2).tolist(),
                    "iscrowd": 0,
                    "ignore": int(is_ignored),
                }
            )
    categories = [{"id": number, "name": name} for number, name in enumerate(classes)]
    content = {"images": images, "annotations": annotations, "categories": categories}
    files.write_json(folder / f"{split}.json", content, indent=None)
