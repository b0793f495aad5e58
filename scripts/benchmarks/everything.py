"""Every command and Python call, on small, usual and tenfold inputs, beside its floor."""

import functools
import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np

import yolo_rs
from benchmarks import floors
from benchmarks.timing import Flags, Sides, compare, measure, measure_python
from yolo_rs import machine, runs
from yolo_rs.config import DataConfig
from yolo_rs.datasets import Dataset, load_dataset
from yolo_rs.datasets.record import Record
from yolo_rs.imagery import drawing, photos

SIZES = {"20 images": 20, "200 images": 200, "2,000 images": 2000}
SHIPPED = runs.Run(runs.SHIPPED_RUN).spec()
FIXED = f"--scale={SHIPPED.imagery.scale:.3g}"  # The floor's scale, without a search.
# The first progress line follows the second step.
FIRST_STEP = "  step "


def _steady(once: Callable[[], tuple[float, float]], under: float) -> tuple[float, float]:
    """The median of three, if one takes under so many seconds."""
    first = once()
    return first if first[0] > under else sorted([first, once(), once()])[1]


@functools.cache
def _floor(*arguments: object) -> tuple[float, float]:
    return _steady(lambda: measure_python(floors.__file__, *arguments), 8)


def _timed(*line: Any) -> tuple[float, float]:
    return _steady(lambda: measure(*line), 2)


def _row(name: str, ours: tuple[float, float], *floor: object) -> None:
    bare = _floor(*floor)
    cells = "{:.2f} s | {:.2f} GB | {:.2f} s | {:.2f} GB".format(*ours, *bare)
    print(f"| {name} | {cells} | {ours[0] / bare[0]:.1f}× |", flush=True)


def _write_data(dataset: Dataset, count: int, folder: Path) -> Path:
    """So many of its images, in turn, as a CSV data set with the shipped model's classes."""
    folder.mkdir()
    lines = ["image,label,xmin,ymin,xmax,ymax,split"]
    for i in range(count):
        record = dataset.records[i * 23 % len(dataset.records)]
        (folder / f"{i}.jpg").symlink_to(record.image)
        for box, index in zip(record.boxes.tolist(), record.classes, strict=True):
            cells = f"{i}.jpg", SHIPPED.classes[index], *box, "train" if i % 3 else "val"
            lines.append(",".join(map(str, cells)))
    (folder / "labels.csv").write_text("\n".join(lines))
    return folder


def _crowd(records: list[Record]) -> np.ndarray:
    """45 × 45 aircraft, each cut out with a little of its ground."""
    squares = []
    for record in (r for r in records if r.classes[0] == 0):
        image = photos.read(record.image)
        for x1, y1, x2, y2 in (record.boxes + [-8, -8, 8, 8]).clip(0).astype(int):
            squares.append(cv2.resize(image[y1:y2, x1:x2], (76, 76), interpolation=cv2.INTER_AREA))
    return drawing.sheet([squares[i % len(squares)] for i in range(45 * 45)], 45)


def _write_images(dataset: Dataset, folder: Path) -> dict[str, Path]:
    dota = min(Path(os.environ["YOLO_RS_DATA"], "formats/dota").rglob("P*.[jp][pn]g"))
    images = {"a JPEG": Path(dataset.records[0].image), "the DOTA image": dota}
    for kind, suffix in (("a PNG", "png"), ("a TIFF", "tif")):
        images[kind] = folder / f"one.{suffix}"
        drawing.save(images[kind], photos.read(dataset.records[0].image))
    images["2,025 aircraft"] = folder / "crowd.jpg"
    drawing.save(images["2,025 aircraft"], _crowd(dataset.splits["val"]))
    return images


def commands(_: Flags) -> None:
    """The commands that need no TensorFlow, from start to exit, beside the bare libraries."""
    dataset, bare = load_dataset(DataConfig(dataset="nwpu")), runs.Run(runs.SHIPPED_RUN).litert
    detect = "detect", bare, SHIPPED.imagery.scale
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        _row("`train --help`", _timed("train", "--help"), "flags")
        _row("`describe`", _timed("describe"), "flags")
        for kind, image in _write_images(dataset, folder).items():
            _row(f"`detect`, {kind}", _timed("detect", image), *detect, image)
            _row(f"`detect {FIXED}`, {kind}", _timed("detect", FIXED, image), *detect, image)
        for kind, count in SIZES.items():
            data = _write_data(dataset, count, folder / str(count))
            given, report = f"--data={data}", f"--output={folder}/report"
            _row(f"`detect`, {kind}", _timed("detect", data), *detect, data)
            _row(f"`detect --whole`, {kind}", _timed("detect", "--whole", data), *detect, data)
            scored = _timed("evaluate", given, "--split=all", "--whole", report)
            _row(f"`evaluate --whole --output`, {kind}", scored, *detect, data)
            _row(f"`check`, {kind}", _timed("check", given), "decode", data)
            _row(f"`check --output`, {kind}", _timed("check", given, report), "decode", data)
            _row(f"`anchors`, {kind}", _timed("anchors", given), "decode", data)


def heavy(_: Flags) -> None:
    """The commands that need TensorFlow, beside a process that only imports Keras."""
    dataset = load_dataset(DataConfig(dataset="nwpu"))
    with tempfile.TemporaryDirectory() as name:
        folder, image = Path(name), dataset.records[0].image
        data = {kind: _write_data(dataset, n, folder / str(n)) for kind, n in SIZES.items()}
        lines = {
            "`describe --config=rsod_dense`": ("describe", "--config=rsod_dense"),
            "`export`": ("export", f"--output={folder}/served"),
            "`export --format=litert`": ("export", "--format=litert", f"--output={folder}/lite"),
            "`export --format=onnx`": ("export", "--format=onnx", f"--output={folder}/onnx"),
            "`export --int8`, 20 images": (
                "export", "--int8", f"--data={data['20 images']}", f"--output={folder}/lite"
            ),
            "`detect` with a run, a JPEG": ("detect", "--precision=float32", image),
            "`detect` with a SavedModel, a JPEG": ("detect", f"--model={folder}/served", image),
        }  # fmt: skip
        for kind, line in lines.items():
            _row(kind, measure(*line), "keras")
        starts = {f"`fast`, {kind}": f"--data={path}" for kind, path in data.items()}
        starts |= {"`demo`": "--config=demo"}
        for i, (kind, flag) in enumerate(starts.items()):
            started = measure("train", flag, f"--workdir={folder}/run{i}", until=FIRST_STEP)
            _row(f"The first two steps of {kind}", started, "keras")


def calls(_: Flags) -> None:
    """A loaded detector on one file of each kind, beside decoding and the bare network."""
    detector = yolo_rs.load()
    bare = floors.network(
        str(runs.Run(runs.SHIPPED_RUN).litert), SHIPPED.imagery.scale or 1, machine.cores()
    )
    with tempfile.TemporaryDirectory() as folder:
        images = _write_images(load_dataset(DataConfig(dataset="nwpu")), Path(folder))
        for kind, path in images.items():
            ours = f"yolo_rs, which finds {len(detector(path)):,}"
            sides: Sides = {kind: functools.partial(bare, str(path))}
            sides[ours] = functools.partial(detector, path)
            sides["with its scale known"] = functools.partial(detector.for_imagery([path]), path)
            compare(sides, rounds=5)
