"""Whole scenes: accuracy across seams, speed beside SAHI, memory, and merging."""

import dataclasses
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import rasterio
import shapely
from rasterio.windows import Window

import yolo_rs
from benchmarks.timing import Flags, compare, measure, peer
from yolo_rs.datasets import Record, load_dataset, regions
from yolo_rs.datasets.record import class_indices
from yolo_rs.evaluation.scoring import by_name, score_model
from yolo_rs.geometry import Array
from yolo_rs.geometry.upright import intersection
from yolo_rs.imagery import photos
from yolo_rs.imagery.image import resize
from yolo_rs.inference import merging
from yolo_rs.inference.tiling import Grid


def create(path: Path, width: int, height: int, **options: Any) -> Any:
    place = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.5, 0, 5e5, 0, -0.5, 6e6)}
    return rasterio.open(path, "w", "GTiff", width, height, 3, dtype="uint8", **place, **options)


def side_by_side(records: list[Record], width: int) -> tuple[Array, Record]:
    """The images in rows, each at its own size, so that they lie off any grid."""
    corners, x, y, bottom = [], 37, 53, 0
    for record in records:
        if x + record.size[0] > width:
            x, y = 37, bottom
        corners.append((x, y))
        x, bottom = x + record.size[0], max(bottom, y + record.size[1])
    pixels = np.full((3, bottom, width), 127, np.uint8)
    for record, (x, y) in zip(records, corners, strict=True):
        pixels[:, y : y + record.size[1], x : x + record.size[0]] = photos.read(
            record.image
        ).transpose(2, 0, 1)
    boxes = np.vstack([r.boxes + corner * 2 for r, corner in zip(records, corners, strict=True)])  # type: ignore[arg-type]
    classes, kinds = (
        np.concatenate([getattr(r, name) for r in records]) for name in ("classes", "kinds")
    )
    return pixels, Record("mosaic", "", (width, bottom), "", boxes, classes, kinds)


def shuffled_val(config: Flags) -> list[Record]:
    dataset = load_dataset(config)
    val = by_name(dataset, dataset.splits["val"], yolo_rs.load(config.model[0]).classes)
    return [val[i] for i in np.random.default_rng(config.seed).permutation(len(val))]


def mosaic(config: Flags) -> None:
    """mAP on the validation images one by one, and on one GeoTIFF of them all."""
    val = shuffled_val(config)
    pixels, whole = side_by_side(val, 14_000)
    with tempfile.TemporaryDirectory() as folder:
        with create(path := Path(folder, "mosaic.tif"), *whole.size, tiled=True) as file:
            file.write(pixels)
        for model in config.model:
            for name, records in (
                ("one by one", val),
                ("{} x {}".format(*whole.size), [dataclasses.replace(whole, image=str(path))]),
            ):
                scores = score_model(yolo_rs.load(model), records, "")
                by_class = ", ".join(
                    f"{100 * row['ap50']:.1f}"
                    for row in scores["classes"].values()
                    if row["targets"]
                )
                print(f"{model}, {name}: mAP50 {100 * scores['map50']:.1f} ({by_class})")


def _changed(val: list[Record], folder: Path, factor: float, chip: int) -> list[Record]:
    """The images resampled by `factor`, and with `chip` cut into squares of that side."""
    records: list[Record] = []
    for record in val:
        size = np.round(np.multiply(record.size, factor)).astype(int)
        pixels = resize(photos.read(record.image), *size.tolist())
        whole = dataclasses.replace(record, size=(*size.tolist(),), boxes=record.boxes * factor)
        side = np.array([chip] * 2) if chip else size
        for corner in np.ndindex(*size // side):
            x1, y1, x2, y2 = window = np.tile(corner * side, 2) + [0, 0, *side]
            part = regions.narrow(whole, shapely.box(*window))
            assert part
            path = folder / f"{len(records)}.bmp"
            cv2.imwrite(str(path), pixels[y1:y2, x1:x2, ::-1])
            moved: dict[str, Any] = {"size": (*side.tolist(),), "boxes": part.boxes - [x1, y1] * 2}
            records.append(dataclasses.replace(part, image=str(path), cutout=None, **moved))
    return records


def scales(config: Flags) -> None:
    """mAP with --scale=auto beside fixed scales, on the validation images at other sizes."""
    model, val = config.model[0], shuffled_val(config)
    spec = yolo_rs.load(model).spec
    scored = [spec.classes[i] for i in np.unique(np.concatenate([r.classes for r in val]))]
    cases = {"enlarged twice": (2, 0), "halved": (0.5, 0), "in chips of 256 px": (1, 256)}
    for name, (factor, chip) in cases.items():
        with tempfile.TemporaryDirectory() as folder:
            records = _changed(sorted(val, key=lambda r: r.name), Path(folder), factor, chip)
            fixed = (round((spec.imagery.scale or 1) / factor * 2**i, 3) for i in (-0.5, 0, 0.5, 1))
            for scale in ("auto", *fixed):
                detector = yolo_rs.load(model, scale=scale, classes=scored)
                mapping = np.array(class_indices(spec.classes, detector.classes))
                scores = score_model(detector, [r.with_classes(mapping) for r in records], "")
                print(f"{name}, --scale={scale}: mAP50 {100 * scores['map50']:.1f}", flush=True)


def scene(config: Flags) -> None:
    """A compressed scene in tiles of the model's size that overlap by a fifth, at its own scale."""
    pixels, whole = side_by_side(shuffled_val(config)[:30], 6000)
    detector = yolo_rs.load(config.model[0], scale=1.0, overlap=0.2)
    size = detector.spec.image_size
    count = len(Grid((0, 0, *whole.size), np.ones(2), size, 0.2))
    tiles = np.stack(
        [pixels[:, 60 : 60 + size, x : x + size].transpose(1, 2, 0) for x in range(0, 4800, 300)]
    )
    with tempfile.TemporaryDirectory() as folder, peer(config.peer) as theirs:
        sides = {"SAHI with YOLO11n, tiled": theirs("scene", f"{folder}/tiled.tif", size, 0.2)}
        for name in ("tiled", "striped"):
            path = Path(folder, f"{name}.tif")
            with create(path, *whole.size, tiled=name == "tiled", compress="deflate") as file:
                file.write(pixels)
            sides[f"yolo_rs, {name}"] = lambda path=path: detector(path)  # type: ignore[misc]
        sides["the bare network on as many tiles"] = lambda: [
            detector.runner(tiles[: count - i], 1.0) for i in range(0, count, len(tiles))
        ]
        for name, seconds in compare(sides, rounds=2).items():
            print(f"{name:<48}{np.prod(whole.size) / seconds / 1e6:>10.1f} megapixels a second")


def huge(config: Flags) -> None:
    """`detect` on scenes of 4,000 and of 40,000 pixels a side."""
    pixels = side_by_side(shuffled_val(config)[:24], 4500)[0][:, :4096, :4096]
    for side in (4000, 40_000):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "scene.tif")
            options = {"compress": "jpeg", "photometric": "ycbcr", "num_threads": "all_cpus"}
            with create(path, side, side, tiled=True, **options) as file:
                for y, x in np.ndindex(2 * (-(-side // 4096),)):
                    part = pixels[:, : side - 4096 * y, : side - 4096 * x]
                    file.write(part, window=Window(4096 * x, 4096 * y, *part.shape[:0:-1]))
            seconds, peak = measure(
                "detect", f"--model={config.model[0]}", f"--output={folder}/a.gpkg", path
            )
            print(f"{side:,} x {side:,}: {seconds:.1f} s, {peak:.2f} GB")


def merge(_: Flags) -> None:
    """Joining the tiles' boxes of 20,000 objects, and of ten times as many."""
    sides = {}
    for count in (20_000, 200_000):
        across = round(count**0.5)
        corners = np.stack(np.divmod(np.arange(count), across), axis=1) * 89.0
        boxes = np.hstack([corners, corners + 30])
        grid, parts = Grid((0, 0, *[89 * across + 99] * 2), np.ones(2), 416, 0.2), []  # type: ignore[arg-type]
        for row, top in enumerate(grid.down.starts):
            near = boxes[(boxes[:, 3] > top) & (boxes[:, 1] < top + 416)]
            columns = np.arange(len(grid.across.starts))
            seen, column = np.nonzero(intersection(near, grid.frames(columns, columns * 0 + row)))
            parts.append((near[seen], np.ones(len(seen)), 0 * seen, column, 0 * seen + row))
        found = merging.Found(*map(np.concatenate, zip(*parts, strict=True)))
        name = f"{len(found.scores):,} boxes into {len(merging.merge(found, grid)[0]):,}"
        sides[name] = lambda found=found, grid=grid: merging.merge(found, grid)
    compare(sides, rounds=3, warm_up=0)  # type: ignore[arg-type]
