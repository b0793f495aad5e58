"""Writes the demo's scenes as an ordinary YOLO data set with oriented boxes, and a coast to map."""

from pathlib import Path

import numpy as np
from PIL import Image

from yolo_rs import files
from yolo_rs.datasets.demo_scenes import CLASSES, SIZE, Scene
from yolo_rs.geometry.upright import corners

SPLITS = {"train": 200, "val": 32, "test": 32}
# The coast lies in open sea, where no map has anything under it. Its pixels are a metre wide.
COAST_WIDTH, WEST, NORTH, EPSG = 1200, 500_000, 4_000_000, 32625
DISTRICTS = ("West", "Centre", "East")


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
                    " ".join([str(kind), *(f"{value / SIZE:.5f}" for value in points.flat)]) + "\n"
                    for kind, points in scene.objects
                )
                files.write_text(partial / "labels" / split / f"{split}{i:03}.txt", "".join(lines))
        parts = "".join(f"{split}: images/{split}\n" for split in splits)
        files.write_text(partial / "data.yaml", f"{parts}names: [{', '.join(CLASSES)}]\n")
    return folder


def write_coast(folder: Path) -> None:
    """A georeferenced scene that is in no split, and districts to count its objects by."""
    if folder.exists():
        return
    crs, step, features = f"EPSG:{EPSG}", COAST_WIDTH // len(DISTRICTS), []
    for i, name in enumerate(DISTRICTS):
        box = np.array([[WEST + i * step, NORTH - SIZE, WEST + (i + 1) * step, NORTH]])
        ring = np.resize(corners(box), (5, 2)).tolist()
        geometry = {"type": "Polygon", "coordinates": [ring]}
        features.append({"type": "Feature", "properties": {"name": name}, "geometry": geometry})
    with files.atomically(folder) as partial:
        partial.mkdir()
        image = Scene(np.random.default_rng(1), COAST_WIDTH).image
        Image.fromarray(image).save(partial / "coast.png")
        place = f"<SRS>{crs}</SRS><GeoTransform>{WEST},1,0,{NORTH},0,-1</GeoTransform>"
        files.write_text(partial / "coast.png.aux.xml", f"<PAMDataset>{place}</PAMDataset>\n")
        named = {"type": "name", "properties": {"name": crs}}
        content = {"type": "FeatureCollection", "crs": named, "features": features}
        files.write_json(partial / "districts.geojson", content)
