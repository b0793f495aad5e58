"""Detection over many files: finding them, writing results and drawing pictures."""

import collections
import io
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from yolo_rs import addresses, console, receipts
from yolo_rs.errors import BadFile, UserError
from yolo_rs.imagery import discovery, drawing, photos, policy, sources
from yolo_rs.imagery.image import Cutout
from yolo_rs.inference.detections import Detections
from yolo_rs.inference.detector import Detector
from yolo_rs.inference.outputs import WRITERS, Results
from yolo_rs.spec import ModelSpec

if TYPE_CHECKING:
    from yolo_rs.imagery.geography import Georeference

MAP_SUFFIXES = (".gpkg", ".geojson")
SUFFIXES = (*WRITERS, *MAP_SUFFIXES)
# An image of over twice this side is drawn at this side.
OVERVIEW = 4096
# Round an area of interest, at most this many pixels are read too.
AOI_MARGIN = 256

# An image that is to be searched, or the part of it that is, or why it cannot be.
Input: TypeAlias = str | Cutout | BadFile
Inputs: TypeAlias = dict[str, Input]

_PASSED_OVER = {
    discovery.UNLISTABLE: "this folder may not be listed",
    discovery.UNSUPPORTED: "its format is not supported, so convert it to GeoTIFF, PNG or JPEG",
}


def find_images(named: list[str]) -> Inputs:
    """The files and addresses named, and the images in and below the folders named."""
    found, own, seen = Inputs(), list[str](), set[str]()

    def passed_over(reason: str, path: str) -> None:
        if reason in _PASSED_OVER:
            found[path] = BadFile(path, _PASSED_OVER[reason])
        elif photos.is_image(path):
            own.append(path)

    for item in named:
        if not (os.path.exists(item) or addresses.is_address(item)):
            raise UserError(f"{item} does not exist: name images, or folders of them.")
        if os.path.isdir(item):
            found |= {
                p: p for p in filter(photos.is_image, discovery.walk(item, passed_over, seen))
            }
        else:
            found[item] = item
    if own:
        console.say(
            f"Passed over {console.counted(len(own), 'picture')} of ours, such as {own[0]}."
        )
    if not found:
        raise UserError(
            f"No image is in {', '.join(named)}: looked for {' '.join(photos.SUFFIXES)}."
        )
    return found


def picture_paths(images: Inputs, folder: Path) -> dict[str, Path]:
    """Where each image is drawn. The images' own folders are kept, so that no two collide."""
    names = {image: os.path.abspath(addresses.public(image)) for image in images}
    common = os.path.commonpath([*map(os.path.dirname, names.values())])
    paths = {image: folder / os.path.relpath(name, common) for image, name in names.items()}
    inputs = {os.path.realpath(image) for image in images}
    for image, path in paths.items():
        if not photos.is_picture(path.name):
            paths[image] = path.with_name(path.name + ".jpg")
        if os.path.realpath(paths[image]) in inputs:
            raise UserError(f"--draw={folder} would overwrite {image}: name another folder.")
    receipts.require_replaceable(*paths.values())
    return paths


def is_map(output: Path | None) -> bool:
    return bool(output and output.suffix.lower() in MAP_SUFFIXES)


def check_output(output: Path, inputs: list[str]) -> None:
    if output.exists() and any(os.path.exists(p) and output.samefile(p) for p in inputs):
        raise UserError(f"--output={output} is one of the inputs: name another file.")
    receipts.require_replaceable(output)


def _georeference(image: str, needed_by: str) -> "Georeference":
    from yolo_rs.imagery import geography  # GDAL takes a while to load.

    header = sources.raster_header(image)
    if not (header and header.georef):
        raise geography.missing(image, needed_by)
    try:
        header.georef.footprint(geography.WGS84)
    except UserError as error:
        raise BadFile(image, str(error).rstrip(".")) from None
    return header.georef


def aoi_margin(detector: Detector, georef: "Georeference") -> int:
    """Pixels that hold the outer half of a large object."""
    imagery = detector.spec.imagery
    if policy.searches(detector.spec, detector.viewing):  # The scale is not known yet.
        return AOI_MARGIN
    scale = detector.viewing.fixed_scale or policy.trained_scale(imagery, georef).min()
    return int(min(AOI_MARGIN, 0.75 * (imagery.large_object or np.inf) / scale + 8))


def on_the_ground(
    images: Inputs, needed_by: str, aoi: str, margin: Callable[["Georeference"], int]
) -> Inputs:
    """Marks the images that have no georeference. With `aoi`, keeps only what lies in it.

    `margin` gives the pixels that are read round it too, so that objects on its edge are whole.
    """
    from yolo_rs.imagery import outlines, vectors

    area, parts = vectors.AreaOfInterest.read(aoi) if aoi else None, Inputs()
    for image, source in images.items():
        try:
            georef = None if isinstance(source, BadFile) else _georeference(image, needed_by)
        except BadFile as error:
            georef, source = None, error
        if not (georef and area):
            parts[image] = source
        elif (outline := area.outline(georef)).area:
            around = np.add(outlines.window_of(outline), margin(georef) * np.array([-1, -1, 1, 1]))
            left, top, right, bottom = np.clip(around, 0, georef.size * 2).tolist()
            parts[image] = Cutout(image, (left, top, right, bottom), outline)
    if not parts:
        raise UserError(f"--aoi={aoi} touches no scene: check the CRS of both.")
    if outside := [image for image in images if image not in parts]:
        console.say(
            f"Outside --aoi: {console.counted(len(outside), 'scene')}, such as "
            f"{addresses.public(outside[0])}."
        )
    return parts


def _draw(image: str, found: Detections, path: Path) -> None:
    longest = max(found.image_size)
    picture = found.drawn_on(image, longest if longest <= 2 * OVERVIEW else OVERVIEW)
    drawing.save(path, picture, found.georef)


class Tally:
    """Counts what was found and what failed, and draws the pictures that were asked for."""

    def __init__(self, images: int, drawn: dict[str, Path]) -> None:
        self._images, self._drawn = images, drawn
        self._counts: collections.Counter[str] = collections.Counter()
        self._failed = self._undrawn = 0

    def fail(self, error: BadFile) -> None:
        if self._failed == self._images - 1:  # An earlier output is worth more than none.
            raise error
        console.say(f"error: {error}")
        self._failed += 1

    def add(self, image: str, found: Detections) -> Detections:
        counts = np.bincount(found.classes, minlength=len(found.names)).tolist()
        self._counts += collections.Counter(dict(zip(found.names, counts, strict=True)))
        if image in self._drawn:
            try:
                _draw(image, found, self._drawn[image])
            except UserError as error:
                console.say(f"error: {error}")
                self._undrawn += 1
        return found

    def finish(self) -> int:
        """Says what was found. Returns the exit status: 1 if an input was unusable."""
        listed = ", ".join(f"{count:,} {name}" for name, count in self._counts.most_common())
        done = f"{self._images - self._failed:,} of " * bool(self._failed)
        console.say(
            f"Found {listed or 'nothing'} in {done}{console.counted(self._images, 'image')}."
        )
        return int(bool(self._failed or self._undrawn))


def write_table(results: Results, spec: ModelSpec, output: Path | None) -> None:
    """Writes CSV or COCO JSON to `output`, or CSV to standard output."""
    if not output:
        WRITERS[".csv"](results, spec, sys.stdout)
        return
    with receipts.writing(output) as file:
        text = io.TextIOWrapper(file, "utf-8", "surrogateescape", newline="")
        WRITERS[output.suffix.lower()](results, spec, text)
        text.detach()


def detect_files(
    detector: Detector, images: Inputs, score: float | None, output: Path | None, tally: Tally
) -> None:
    """Writes each image's results as they come."""

    def results() -> Iterator[tuple[str, Detections]]:
        stream = detector.stream(list(images.values()), score)
        if len(images) > 1 and (output or not sys.stdout.isatty()):
            stream = console.track(stream, len(images), "Detecting")
        for image, found in zip(images, stream, strict=True):
            if isinstance(found, BadFile):
                tally.fail(found)
            else:
                yield addresses.public(image), tally.add(image, found)

    write_table(results(), detector.spec, output)
