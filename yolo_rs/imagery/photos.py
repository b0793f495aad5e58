"""Reads photographs as a viewer shows them: upright, 8-bit RGB."""

import contextlib
import hashlib
import logging
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from yolo_rs.boxes import Array
from yolo_rs.errors import UserError
from yolo_rs.files import PathLike

PICTURE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
SUFFIXES = (*PICTURE_SUFFIXES, ".jp2", ".img", ".ntf", ".vrt")
MAX_PIXELS = 170_000_000
# A larger TIFF is read by windows.
MAX_TIFF_PIXELS = 16_000_000
# GeoTIFF's scale, tie points and transform, and GDAL's band names and nodata.
_GEO_TAGS = (33550, 33922, 34264, 42112, 42113)

# MAX_PIXELS is the limit. Pillow would warn from half of it.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
# Pillow complains of the TIFFs that it then leaves to GDAL.
warnings.filterwarnings("ignore", module="PIL.TiffImagePlugin")
logging.getLogger("PIL.TiffImagePlugin").disabled = True


class UnreadableImage(UserError):
    def __init__(self, path: PathLike, reason: str) -> None:
        super().__init__(f"{path} cannot be read: {reason}.")
        self.reason = reason


class NotAPhoto(UnreadableImage):
    """It may still be a raster."""


def _is_raster(image: Image.Image) -> bool:
    """Whether a TIFF holds more than a picture, or is too large to hold in memory for nothing."""
    tags = getattr(image, "tag_v2", None)
    if tags and np.max(tags.get(ExifTags.Base.BitsPerSample, 8)) > 8:
        return True  # As a picture, 11-bit values would come out black.
    if not tags or image.mode == "CMYK" or tags.get(ExifTags.Base.Orientation, 1) != 1:
        return False
    return (
        tags.get(ExifTags.Base.SamplesPerPixel, 1) not in (1, 3)
        or image.width * image.height > MAX_TIFF_PIXELS
        or any(tag in tags for tag in _GEO_TAGS)
    )


def _has_georeference_beside(path: PathLike) -> bool:
    """GDAL and QGIS keep a JPEG's or PNG's CRS in this file."""
    beside = Path(f"{os.fspath(path)}.aux.xml")
    return beside.exists() and b"<SRS" in beside.read_bytes()


@contextlib.contextmanager
def _open(path: PathLike) -> Iterator[Image.Image]:
    too_large = f"it is past the limit of {MAX_PIXELS // 10**6} megapixels"
    try:
        with Image.open(path, formats=("JPEG", "PNG", "TIFF", "BMP", "WEBP")) as image:
            if image.width * image.height > MAX_PIXELS:
                raise NotAPhoto(path, too_large)
            if _is_raster(image):
                raise NotAPhoto(path, "it is a raster")
            yield image
    except UnreadableImage:
        raise
    except Image.DecompressionBombError:
        raise NotAPhoto(path, too_large) from None
    except Image.UnidentifiedImageError:
        raise NotAPhoto(path, "it is not a JPEG, PNG, TIFF, BMP or WebP image") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UnreadableImage(path, getattr(error, "strerror", None) or str(error)) from None


def _as_shown(image: Image.Image) -> Array:
    see_through = image.has_transparency_data
    ImageOps.exif_transpose(image, in_place=True)
    if image.mode.startswith("I"):
        image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    elif see_through:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def read(path: PathLike) -> Array:
    """[height, width, 3], uint8."""
    with _open(path) as image:
        return _as_shown(image)


def longest_side(path: PathLike) -> int:
    """From the header alone. Raises `NotAPhoto` for a file that is to be read as a raster."""
    with _open(path) as image:
        if _has_georeference_beside(path):
            raise NotAPhoto(path, "it is a raster")
        return max(image.size)


def probe(path: PathLike) -> tuple[tuple[int, int], str]:
    """Proves that a file decodes. Returns its upright width and height, and a digest of it."""
    with _open(path) as image:
        digest = hashlib.sha1(Path(path).read_bytes(), usedforsecurity=False).hexdigest()
        width, height = image.size
        if image.draft(None, (1, 1)):  # A JPEG is read to its end, but at an eighth of its size.
            image.load()
            if image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
                width, height = height, width
        else:
            height, width = _as_shown(image).shape[:2]
    return (width, height), digest


def is_picture(name: str) -> bool:
    """Whether a picture can be saved under this name."""
    return name.lower().endswith(PICTURE_SUFFIXES)


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not os.path.basename(name).startswith(".")
