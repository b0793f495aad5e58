"""Reads photographs as a viewer shows them: upright, 8-bit RGB."""

import contextlib
import hashlib
import io
import logging
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, PngImagePlugin

from yolo_rs import addresses
from yolo_rs.errors import BadFile
from yolo_rs.files import PathLike
from yolo_rs.geometry import Array
from yolo_rs.imagery import jpeg, orientation
from yolo_rs.imagery.image import Header

PHOTO_SUFFIXES = (".jpg", ".jpeg", ".jfif", ".jpe", ".png", ".bmp", ".webp")
PICTURE_SUFFIXES = (*PHOTO_SUFFIXES, ".tif", ".tiff")
SUFFIXES = (*PICTURE_SUFFIXES, ".jp2", ".j2k", ".img", ".ntf", ".nitf", ".vrt")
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


class NotAPhoto(BadFile):
    """It may still be a raster."""


def _is_raster(image: Image.Image) -> bool:
    """Whether a file holds more than a picture, or is too large to hold in memory for nothing."""
    if isinstance(image, PngImagePlugin.PngImageFile):
        return ";16" in str(image.tile[0][3])  # As a picture, 11-bit values would come out black.
    tags = getattr(image, "tag_v2", None)
    if tags and np.max(tags.get(ExifTags.Base.BitsPerSample, 8)) > 8:
        return True
    if not tags or image.mode == "CMYK" or tags.get(ExifTags.Base.Orientation, 1) != 1:
        return False
    return (
        tags.get(ExifTags.Base.SamplesPerPixel, 1) not in (1, 3)
        or image.width * image.height > MAX_TIFF_PIXELS
        or image.info.get("compression") == "jpeg"  # Only GDAL says if it is damaged.
        or any(tag in tags for tag in _GEO_TAGS)
    )


def _has_georeference_beside(path: PathLike) -> bool:
    """GDAL, QGIS and ArcGIS keep the CRS of a JPEG, PNG or plain TIFF in one of these files."""
    notes = Path(f"{os.fspath(path)}.aux.xml")
    if notes.exists() and any(tag in notes.read_bytes() for tag in (b"<SRS", b"<GeodataXform")):
        return True
    return any(Path(path).with_suffix(ending).exists() for ending in (".prj", ".PRJ"))


@contextlib.contextmanager
def _open(path: PathLike) -> Iterator[Image.Image]:
    too_large = f"it is past the limit of {MAX_PIXELS // 10**6} megapixels"
    if addresses.is_address(path):
        raise NotAPhoto(path, "it is a raster")
    try:
        with Image.open(path, formats=("JPEG", "PNG", "TIFF", "BMP", "WEBP")) as image:
            if image.width * image.height > MAX_PIXELS:
                raise NotAPhoto(path, too_large)
            if _is_raster(image):
                raise NotAPhoto(path, "it is a raster")
            yield image
    except BadFile:
        raise
    except Image.DecompressionBombError:
        raise NotAPhoto(path, too_large) from None
    except Image.UnidentifiedImageError:
        raise NotAPhoto(path, "it is not a JPEG, PNG, TIFF, BMP or WebP image") from None
    except (OSError, SyntaxError, ValueError) as error:
        raise BadFile(path, getattr(error, "strerror", None) or str(error)) from None


def _as_rgb(image: Image.Image) -> Array:
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(white, image.convert("RGBA"))
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def _orientation(image: Image.Image) -> int:
    """EXIF's number, from 1 to 8."""
    # Asked for its EXIF, a PNG that has none before its pixels would be decoded to look further.
    known = image.format != "PNG" or "exif" in image.info
    value = image.getexif().get(ExifTags.Base.Orientation) if known else 1
    return int(value) if value in range(1, 9) else 1  # type: ignore[arg-type]


def _decode(image: Image.Image, content: bytes, shrunk: bool = False) -> Array:
    """The pixels as they are stored."""
    if image.format == "PNG":
        image.verify()  # Decoding does not compare the checksums.
    is_jpeg = image.format in ("JPEG", "MPO") and image.mode != "CMYK"
    if is_jpeg and (pixels := jpeg.decode(content, shrunk)) is not None:
        return pixels
    return _as_rgb(Image.open(io.BytesIO(content + jpeg.END)))


def read(path: PathLike) -> Array:
    """[height, width, 3], uint8."""
    with _open(path) as image:
        turn = orientation.TURNS[_orientation(image)]
        pixels = _decode(image, Path(path).read_bytes())
        # Pillow has already turned a TIFF.
        return pixels if image.format == "TIFF" else turn.upright_pixels(pixels)


def longest_side(path: PathLike) -> int:
    """From the header alone. Raises `NotAPhoto` for a file that is to be read as a raster."""
    with _open(path) as image:
        if _has_georeference_beside(path):
            raise NotAPhoto(path, "it is a raster")
        return max(image.size)


def probe(path: PathLike) -> tuple[Header, str]:
    """Proves that a file is whole. Returns its upright size, and a digest of it."""
    with _open(path) as image:
        content, number = Path(path).read_bytes(), _orientation(image)
        size = image.size
        if orientation.TURNS[number].transposed and image.format != "TIFF":
            size = size[::-1]
        if image.format == "PNG":
            image.verify()
        else:
            pixels = _decode(image, content, shrunk=True)
            size = pixels.shape[1::-1] if image.format == "TIFF" else size
    return Header(size, orientation=number), hashlib.sha1(content).hexdigest()


def is_one_band(path: PathLike) -> bool:
    """Whether a photograph is grey or has a palette."""
    with _open(path) as image:
        return len(image.getbands()) == 1


def is_picture(name: str) -> bool:
    """Whether a picture can be saved under this name."""
    return name.lower().endswith(PICTURE_SUFFIXES)


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not os.path.basename(name).startswith(".")
