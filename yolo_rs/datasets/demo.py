"""Writes the demo's scenes as an ordinary YOLO data set, with oriented boxes."""

from pathlib import Path

import numpy as np
from PIL import Image

from yolo_rs import files
from yolo_rs.datasets.demo_scenes import CLASSES, SIZE, Scene

SPLITS = {"train": 200, "val": 32, "test": 32}


def write(folder: Path, splits: dict[str, int] = SPLITS) -> Path:
    """Draws the same scenes every time, unless `folder` already holds them."""
    if folder.is_dir():
        return folder
    random = np.random.default_rng(0)
    with files.atomically(folder) as partial:
        for split, count in splits.items():
            (images := partial / "images" / split).mkdir(parents=True)
            for i in range(count):
                scene = Scene(random)
                Image.fromarray(scene.image).save(images / f"{split}{i:03}.jpg", quality=95)
                lines = (
                    " ".join([str(kind), *(f"{value / SIZE:.5f}" for value in corners.flat)]) + "\n"
                    for kind, corners in scene.objects
                )
                files.write_text(partial / "labels" / split / f"{split}{i:03}.txt", "".join(lines))
        parts = "".join(f"{split}: images/{split}\n" for split in splits)
        files.write_text(partial / "data.yaml", f"{parts}names: [{', '.join(CLASSES)}]\n")
    return folder
