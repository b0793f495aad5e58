"""Detection over many files: finding them, writing results and drawing pictures."""

import collections
import os
import sys
from collections.abc import Iterator
from pathlib import Path

from yolo_rs import console, files
from yolo_rs.errors import UserError
from yolo_rs.imagery import drawing, photos
from yolo_rs.inference.detector import Detections, Detector
from yolo_rs.inference.outputs import WRITERS


def find_images(places: list[str], skip: Path | None = None) -> list[str]:
    """The files named, and the images in and below the folders named, except in `skip`."""
    images, skipped = [], skip and os.path.realpath(skip)
    for place in places:
        if not os.path.exists(place):
            raise UserError(f"{place} does not exist: name images, or folders of them.")
        if not os.path.isdir(place):
            images.append(place)
        for parent, folders, names in os.walk(place):
            visible = (f for f in sorted(folders) if not f.startswith((".", "__MACOSX")))
            folders[:] = [
                f for f in visible if os.path.realpath(os.path.join(parent, f)) != skipped
            ]
            images += [
                os.path.join(parent, name) for name in sorted(names) if photos.is_image(name)
            ]
    if not images:
        raise UserError(
            f"No image is in {', '.join(places)}: looked for {' '.join(photos.SUFFIXES)}."
        )
    return list(dict.fromkeys(images))


def picture_paths(images: list[str], folder: Path) -> dict[str, Path]:
    """Where each image is drawn. The images' own folders are kept, so that no two collide."""
    common = os.path.commonpath([os.path.dirname(os.path.abspath(image)) for image in images])
    paths = {image: folder / os.path.relpath(image, common) for image in images}
    inputs = {os.path.realpath(image) for image in images}
    for image, path in paths.items():
        if not photos.is_image(path.name):
            paths[image] = path.with_name(path.name + ".jpg")
        if os.path.realpath(paths[image]) in inputs:
            raise UserError(f"--draw={folder} would overwrite {image}: name another folder.")
    return paths


def detect_files(
    detector: Detector, images: list[str], score: float, output: Path | None, drawn: dict[str, Path]
) -> int:
    """Writes to `output`, or as CSV to standard output. Returns how many files were unreadable."""
    counts: collections.Counter[str] = collections.Counter()
    failed = []

    def results() -> Iterator[tuple[str, Detections]]:
        stream = detector.stream(images, score)
        if output or not sys.stdout.isatty():
            stream = console.track(stream, len(images), "Detecting")
        for image, found in zip(images, stream, strict=True):
            if isinstance(found, photos.UnreadableImage):
                console.say(f"error: {found}")
                failed.append(image)
                continue
            counts.update(found.labels.tolist())
            if image in drawn:
                pixels = photos.read(image)
                picture = drawing.draw(
                    pixels, found.boxes, found.classes, found.names, found.scores
                )
                drawing.save(drawn[image], picture)
            yield image, found

    if output:
        with (
            files.atomically(output) as partial,
            partial.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
        ):
            WRITERS[output.suffix.lower()](results(), detector.classes, file)
    else:
        WRITERS[".csv"](results(), detector.classes, sys.stdout)
    listed = ", ".join(f"{count:,} {name}" for name, count in counts.most_common()) or "nothing"
    console.say(f"Found {listed} in {len(images) - len(failed):,} of {len(images):,} images.")
    return len(failed)
