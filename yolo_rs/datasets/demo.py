"""Draws the demo's labelled overhead scenes, and writes them as an ordinary YOLO data set."""

from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from yolo_rs import files
from yolo_rs.geometry import Array
from yolo_rs.geometry.upright import intersection

CLASSES = ("aircraft", "storage tank", "ship")
SPLITS = {"train": 320, "val": 48, "test": 48}
SIZE = 320

# Half outlines, nose to tail, in lengths. They are mirrored about the long axis.
_AIRCRAFT = [
    (0.5, 0), (0.42, 0.055), (0.12, 0.06), (-0.14, 0.48), (-0.22, 0.48), (-0.1, 0.06),
    (-0.34, 0.045), (-0.45, 0.19), (-0.5, 0.19), (-0.47, 0),
]  # fmt: skip
_HULL = [(0.5, 0), (0.4, 0.09), (0.25, 0.14), (-0.47, 0.14), (-0.5, 0.1)]
_BRIDGE = [(-0.22, 0.1), (-0.38, 0.1)]
_ROOF = [(0.5, 0.3), (-0.5, 0.3)]
_CIRCLE = [(np.cos(a) / 2, np.sin(a) / 2) for a in np.linspace(0, np.pi, 16)]


def _outline(half: list[tuple[float, float]], centre: Array, length: float, angle: float) -> Array:
    points = np.array(half + [(x, -y) for x, y in reversed(half)]) * length
    cos, sin = np.cos(angle), np.sin(angle)
    return points @ np.array([[cos, sin], [-sin, cos]]) + centre


def _fill(image: Array, outline: Array, colour: Array) -> None:
    corners = np.round((outline - 0.5) * 16).astype(np.int32)
    cv2.fillPoly(image, [corners], np.clip(colour, 0, 255).tolist(), cv2.LINE_AA, shift=4)


def _noise(random: np.random.Generator, cells: int) -> Array:
    coarse = random.standard_normal((cells, cells)).astype(np.float32)
    return cv2.resize(coarse, (SIZE, SIZE), interpolation=cv2.INTER_CUBIC)


def _ground(random: np.random.Generator) -> tuple[Array, Array]:
    """Fields, a runway and a shore. Returns the image, and where the water is."""
    green = _noise(random, 5) > 0
    colours = np.clip([(138, 126, 92), (88, 112, 66)] + random.normal(0, 10, 3), 0, 255)
    image = colours.astype(np.uint8).take(green, axis=0)
    for width in (0.004, 0.008, 0.06):
        centre, angle = random.uniform(0, SIZE, 2), random.uniform(0, np.pi)
        road = _outline([(0.5, width), (-0.5, width)], centre, 2 * SIZE, angle)
        _fill(image, road, np.full(3, random.uniform(95, 140)))
    water = _noise(random, 3) > 0.4
    blue = (np.array([34, 68, 98]) + random.uniform(-12, 12, 3)).astype(np.uint8)
    return cv2.copyTo(np.tile(blue, (SIZE, SIZE, 1)), water.view(np.uint8), image), water


def draw_scene(random: np.random.Generator) -> tuple[Array, Array, list[int]]:
    """An image, its boxes and their classes."""
    image, water = _ground(random)
    taken, boxes, classes = np.zeros((0, 4)), [], []
    shadow = random.uniform(-3, 3, 2)
    for _ in range(random.integers(8, 20)):
        centre, angle = random.uniform(28, SIZE - 28, 2), random.uniform(0, 2 * np.pi)
        # Kind 3 is a building, which is not to be found.
        kind = 2 if water[int(centre[1]), int(centre[0])] else int(random.choice([0, 0, 1, 3]))
        length = random.uniform(*[(30, 54), (20, 44), (34, 54), (14, 36)][kind])
        outline = _outline([_AIRCRAFT, _CIRCLE, _HULL, _ROOF][kind], centre, length, angle)
        box = np.concatenate([outline.min(axis=0), outline.max(axis=0)])
        if intersection(box[None], taken).any():
            continue
        taken = np.vstack([taken, box])
        paint = random.uniform(190, 245) + random.normal(0, 6, 3)
        _fill(image, outline + shadow, np.array([35, 40, 42]))
        _fill(image, outline, paint if kind < 2 else paint * random.uniform(0.5, 1, 3))
        if kind == 1:
            _fill(image, _outline(_CIRCLE, centre, 0.75 * length, 0), paint * 0.8)
        if kind == 2:
            _fill(image, _outline(_BRIDGE, centre, length, angle), np.full(3, 245))
        if kind < 3:
            boxes.append(box)
            classes.append(kind)
    grain = 5 * _noise(random, 40) + 4 * _noise(random, SIZE)
    image = cv2.add(image, cv2.merge([np.floor(grain)] * 3), dtype=cv2.CV_8U)
    return image, np.reshape(boxes, (-1, 4)), classes


def write(folder: Path, splits: dict[str, int] = SPLITS) -> Path:
    """Draws the same scenes every time, unless `folder` already holds them."""
    if folder.is_dir():
        return folder
    random = np.random.default_rng(0)
    with files.atomically(folder) as partial:
        for split, count in splits.items():
            (images := partial / "images" / split).mkdir(parents=True)
            for i in range(count):
                image, boxes, classes = draw_scene(random)
                Image.fromarray(image).save(images / f"{split}{i:03}.jpg", quality=90)
                rows = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
                lines = (
                    " ".join([str(kind), *(f"{value / SIZE:.5f}" for value in row)]) + "\n"
                    for kind, row in zip(classes, rows, strict=True)
                )
                files.write_text(partial / "labels" / split / f"{split}{i:03}.txt", "".join(lines))
        parts = "".join(f"{split}: images/{split}\n" for split in splits)
        files.write_text(partial / "data.yaml", f"{parts}names: [{', '.join(CLASSES)}]\n")
    return folder
