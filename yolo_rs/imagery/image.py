"""What photographs, arrays and rasters have in common: a window of pixels for the network."""

import dataclasses
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import cv2
import numpy as np

from yolo_rs.geometry import Array
from yolo_rs.geometry.letterbox import PAD_VALUE, Letterbox
from yolo_rs.imagery.bands import RGB

if TYPE_CHECKING:
    from yolo_rs.imagery.geography import Georeference

Window: TypeAlias = tuple[int, int, int, int]  # A box of whole pixels.
Outline: TypeAlias = Any  # A Shapely geometry, in an image's pixels.


@dataclasses.dataclass(frozen=True, eq=False)
class Cutout:
    """The part of an image that lies in both a window and an outline."""

    path: str
    window: Window
    outline: Outline


class Header(NamedTuple):
    """What is known of a file without its pixels."""

    size: tuple[int, int]
    roles: tuple[str, ...] = RGB  # One for each band.
    deep: bool = False  # Its values are not uint8.
    georef: "Georeference | None" = None
    orientation: int = 1  # EXIF's. `size` is already upright.
    is_raster: bool = False  # GDAL reads it.


class View(NamedTuple):
    pixels: Array  # uint8 [height, width, channels], grey where there is no data.
    valid: Array | None  # bool [height, width]. None if all is valid.

    def padded(self, left: int, top: int, width: int, height: int) -> "View":
        """This view at a place on a larger, grey one."""
        rows, columns, channels = self.pixels.shape
        if (columns, rows) == (width, height):
            return self
        inner = np.s_[top : top + rows, left : left + columns]
        pixels = np.full((height, width, channels), PAD_VALUE, np.uint8)
        pixels[inner] = self.pixels
        if self.valid is None:
            return View(pixels, None)
        valid = np.zeros((height, width), bool)
        valid[inner] = self.valid
        return View(pixels, valid)


def resize(image: Array, width: int, height: int) -> Array:
    """The area rule: shrink by averaging the pixels covered, and enlarge bilinearly."""
    if image.shape[:2] == (height, width):
        return image
    shrinks = width < image.shape[1] or height < image.shape[0]
    method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR_EXACT
    return cv2.resize(image, (width, height), interpolation=method)


def view_of(planes: list[Array], valid: Array | None, width: int, height: int) -> View:
    """Resizes and joins uint8 planes. A single one is shown as grey."""
    if valid is not None and valid.all():
        valid = None
    if valid is not None:
        planes = [np.where(valid, plane, np.uint8(PAD_VALUE)) for plane in planes]
        valid = resize(valid.astype(np.uint8) * 255, width, height) > 127
    planes = [resize(plane, width, height) for plane in planes]
    return View(cv2.merge(planes * 3 if len(planes) == 1 else planes), valid)


class Image:
    """An open image. Subclasses give `size` and `_read`."""

    georef: "Georeference | None" = None
    block_height = 1  # Reading fewer rows at a time than this saves no work.
    is_striped = False  # Nor does reading less than whole rows.
    random_access = True  # A window can be read without decoding all that comes before it.

    @property
    def size(self) -> tuple[int, int]:
        raise NotImplementedError

    @property
    def longest(self) -> int:
        return max(self.size)

    @property
    def date(self) -> str:
        """When it was taken, as its metadata says, if it does."""
        return ""

    def fingerprint(self) -> str:
        """It differs once the file's pixels may have changed."""
        raise NotImplementedError

    def _read(self, window: Window, width: int, height: int) -> View:
        raise NotImplementedError

    def close(self) -> None:
        pass

    def read(self, window: Window, width: int, height: int) -> View:
        """A window at this size. It may reach past the right and bottom edges."""
        left, top, right, bottom = window
        inner = (left, top, min(right, self.size[0]), min(bottom, self.size[1]))
        columns = max(1, round(width * (inner[2] - left) / (right - left)))
        rows = max(1, round(height * (inner[3] - top) / (bottom - top)))
        return self._read(inner, columns, rows).padded(0, 0, width, height)

    def letterbox(self, size: int, scale: Array | None = None) -> tuple[View, Letterbox]:
        """The whole image on a grey square, and where it lies there.

        It fills the square, unless `scale` gives the input pixels for one of its own.
        """
        if scale is None:
            letterbox = Letterbox.fit(*self.size, size)
        else:
            letterbox = Letterbox.at_scale(*self.size, size, scale)
        view = self._read((0, 0, *self.size), letterbox.width, letterbox.height)
        return view.padded(letterbox.left, letterbox.top, size, size), letterbox
