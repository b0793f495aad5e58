"""Draws boxes on images, and lays pictures out on a sheet."""

import functools
import importlib.util
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from yolo_rs import receipts
from yolo_rs.geometry import Array, centres
from yolo_rs.imagery.bands import Bands
from yolo_rs.imagery.sources import open_image

if TYPE_CHECKING:
    from yolo_rs.imagery.geography import Georeference

COLOURS = (
    "#ffd400", "#00e5ff", "#ff4fa3", "#7dff4f", "#ff8c1a", "#b48cff",
    "#ffffff", "#ff5c5c", "#4fa3ff", "#2ee6a8", "#ff66ff", "#d9b38c",
)  # fmt: skip
# Past this many boxes, captions would hide what they name.
MAX_CAPTIONS = 40


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """Matplotlib's DejaVu Sans, found without the cost of importing Matplotlib."""
    spec = importlib.util.find_spec("matplotlib")
    assert spec and spec.origin
    return ImageFont.truetype(Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf", size)


def _caption(
    pen: ImageDraw.ImageDraw, x: float, y: float, text: str, colour: str, size: int
) -> None:
    text = " ".join(text.split())
    pen.rectangle((x, y, x + pen.textlength(text, _font(size)) + 3, y + size + 2), fill=colour)
    pen.text((x + 2, y), text, fill="black", font=_font(size))


def draw(
    image: Array,
    boxes: Array,
    classes: Array,
    names: Sequence[str],
    scores: Array | None = None,
    title: str = "",
    size: int | None = None,
    shape: str = "upright",
) -> Array:
    """A copy of `image` with its objects. With `size`, it is first letterboxed to that square."""
    if size:
        (image, _), layout = open_image(image, Bands()).letterbox(size)
        boxes = layout.to_input(boxes)
    picture = Image.fromarray(image)
    pen = ImageDraw.Draw(picture)
    line, letters = max(1, round(max(picture.size) / 500)), max(10, max(picture.size) // 80)
    for i in reversed(range(len(boxes))):
        x, y = boxes[i, :2]
        colour = COLOURS[classes[i] % len(COLOURS)]
        if shape == "point":
            pen.circle(centres(boxes[[i]])[0].tolist(), 2 + line, colour, "black")
            continue
        if shape == "oriented":
            pen.line(np.resize(boxes[i, 4:], 10).tolist(), colour, line)
            x, y = min(boxes[i, 4:].reshape(4, 2).tolist(), key=lambda corner: corner[1])
        else:
            pen.rectangle(boxes[i, :4].tolist(), outline=colour, width=line)
        if len(boxes) <= MAX_CAPTIONS * min(1, max(picture.size) / 1000) ** 2:
            text = " ".join(names[classes[i]].split()) + (
                "" if scores is None else f" {scores[i]:.2f}"
            )
            x = max(0, min(x, picture.width - pen.textlength(text, _font(letters)) - 3))
            _caption(pen, x, max(0, y - letters - 3), text, colour, letters)
    y = picture.height
    counted = classes if len(boxes) > 1 else classes[:0]
    for index, count in zip(*np.unique(counted, return_counts=True), strict=True):
        y -= letters + 3
        _caption(pen, 0, y, f"{count} {names[index]}", COLOURS[index % len(COLOURS)], letters)
    if title:
        _caption(pen, 0, 0, title, "white", letters + 1)
    return np.asarray(picture)


def sheet(pictures: Sequence[Array], columns: int) -> Array:
    """Pictures of one size in rows, with white between them."""
    tiles = [np.pad(picture, ((2, 2), (2, 2), (0, 0)), constant_values=255) for picture in pictures]
    columns = min(columns, len(tiles))
    tiles += [np.full_like(tiles[0], 255)] * (-len(tiles) % columns)
    return np.vstack([np.hstack(tiles[i : i + columns]) for i in range(0, len(tiles), columns)])


def _as_geotiff(picture: Array, georef: "Georeference") -> bytes:
    import rasterio

    height, width, _ = picture.shape
    shrunk = rasterio.Affine.scale(georef.size[0] / width, georef.size[1] / height)
    place = {"crs": georef.crs, "transform": georef.transform * shrunk}
    with rasterio.MemoryFile() as memory:
        with memory.open(
            "GTiff", width, height, 3, dtype="uint8", tiled=True, compress="deflate", **place
        ) as file:
            file.write(np.moveaxis(picture, 2, 0))
        return memory.read()


def save(path: Path, picture: Array, georef: "Georeference | None" = None) -> None:
    """With the georeference of the scene that it shows, a TIFF is a GeoTIFF."""
    with receipts.writing(path) as file:
        kind = Image.registered_extensions()[path.suffix.lower()]
        if georef and kind == "TIFF":
            file.write(_as_geotiff(picture, georef))
        else:
            Image.fromarray(picture).save(file, kind, quality=90)
