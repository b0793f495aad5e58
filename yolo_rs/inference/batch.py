"""Detection over many files: finding them, writing results and drawing pictures."""

import collections
import os
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

from yolo_rs import console, files
from yolo_rs.errors import UserError
from yolo_rs.imagery import drawing, photos, sources
from yolo_rs.imagery.image import Cutout
from yolo_rs.imagery.sources import Source
from yolo_rs.inference.detections import Detections
from yolo_rs.inference.detector import Detector
from yolo_rs.inference.outputs import WRITERS, Results

MAP_SUFFIXES = (".gpkg", ".geojson")
SUFFIXES = (*WRITERS, *MAP_SUFFIXES)
# An image of over twice this side is drawn at this side.
OVERVIEW = 4096
# This many pixels round an area of interest are read too, so that objects on its edge are whole.
AOI_MARGIN = 256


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
        if not photos.is_picture(path.name):
            paths[image] = path.with_name(path.name + ".jpg")
        if os.path.realpath(paths[image]) in inputs:
            raise UserError(f"--draw={folder} would overwrite {image}: name another folder.")
    return paths


def check_output(output: Path | None, images: list[str], aoi: str) -> None:
    if not output:
        return
    if output.exists() and any(os.path.exists(p) and output.samefile(p) for p in (aoi, *images)):
        raise UserError(f"--output={output} is one of the inputs: name another file.")
    if output.suffix.lower() in MAP_SUFFIXES:
        from yolo_rs.inference import maps  # GDAL takes a while to load.

        maps.check(output, images)


def within_area(images: list[str], aoi: str) -> dict[str, Source]:
    """The part of each image that lies in an area of interest, if any does."""
    from yolo_rs.imagery import outlines, vectors

    area, parts = vectors.AreaOfInterest(aoi), dict[str, Source]()
    for image in images:
        try:
            header = sources.raster_header(image)
        except photos.UnreadableImage:
            parts[image] = image  # It is named when its turn comes.
            continue
        outline = area.outline(image, header.place if header else None)
        if header and outline.area:
            around = np.add(outlines.window_of(outline), [-AOI_MARGIN] * 2 + [AOI_MARGIN] * 2)
            left, top, right, bottom = np.clip(around, 0, header.size * 2).tolist()
            parts[image] = Cutout(image, (left, top, right, bottom), outline)
    if not parts:
        raise UserError(f"--aoi={aoi} touches no scene: check the CRS of both.")
    return parts


def _draw(image: str, found: Detections, path: Path) -> None:
    longest = max(found.image_size)
    pixels, boxes = sources.glance(
        image, found.boxes, longest if longest <= 2 * OVERVIEW else OVERVIEW
    )
    drawing.save(path, drawing.draw(pixels, boxes, found.classes, found.names, found.scores))


def _write(results: Results, names: tuple[str, ...], output: Path | None) -> None:
    if not output:
        WRITERS[".csv"](results, names, sys.stdout)
    elif output.suffix.lower() in MAP_SUFFIXES:
        from yolo_rs.inference import maps

        maps.write(results, output)
    else:
        with (
            files.atomically(output) as partial,
            partial.open("w", encoding="utf-8", errors="surrogateescape", newline="") as file,
        ):
            WRITERS[output.suffix.lower()](results, names, file)


def detect_files(
    detector: Detector,
    images: Mapping[str, Source],
    score: float,
    output: Path | None,
    drawn: dict[str, Path],
) -> int:
    """Writes to `output`, or as CSV to standard output. Returns 1 if a file was unreadable."""
    counts: collections.Counter[str] = collections.Counter()
    failed: list[str] = []

    def results() -> Iterator[tuple[str, Detections]]:
        stream = detector.stream(list(images.values()), score)
        if len(images) > 1 and (output or not sys.stdout.isatty()):
            stream = console.track(stream, len(images), "Detecting")
        for image, found in zip(images, stream, strict=True):
            if isinstance(found, photos.UnreadableImage):
                if len(failed) == len(images) - 1:  # An earlier output is worth more than none.
                    raise found
                console.say(f"error: {found}")
                failed.append(image)
                continue
            counts.update(found.labels.tolist())
            if image in drawn:
                _draw(image, found, drawn[image])
            yield image, found

    _write(results(), detector.classes, output)
    listed = ", ".join(f"{count:,} {name}" for name, count in counts.most_common()) or "nothing"
    done = f"{len(images) - len(failed):,} of " * bool(failed) + console.counted(
        len(images), "image"
    )
    console.say(f"Found {listed} in {done}.")
    return int(bool(failed))
