"""Reads photographs as a viewer shows them: upright, 8-bit RGB."""

import contextlib
import hashlib
import io
import os
import warnings
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from yolo_rs.boxes import PAD_VALUE, Array, Letterbox
from yolo_rs.errors import UserError
from yolo_rs.files import PathLike

SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
MAX_PIXELS = 170_000_000

# MAX_PIXELS is the limit. Pillow would warn from half of it.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


class UnreadableImage(UserError):
    def __init__(self, path: PathLike, reason: str) -> None:
        super().__init__(f"{path} cannot be read: {reason}.")
        self.reason = reason


@contextlib.contextmanager
def _open(path: PathLike, content: bytes | None = None) -> Iterator[Image.Image]:
    too_large = f"it is past the limit of {MAX_PIXELS // 10**6} megapixels, so cut it into tiles"
    try:
        source = path if content is None else io.BytesIO(content)
        with Image.open(source, formats=("JPEG", "PNG", "TIFF", "BMP", "WEBP")) as image:
            if image.width * image.height > MAX_PIXELS:
                raise UnreadableImage(path, too_large)
            # No viewer agrees on how to show these: 11-bit values would come out black.
            if np.max(getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, 8)) > 8:
                raise UnreadableImage(path, "it is a TIFF of over 8 bits, so stretch it to 8 first")
            yield image
    except UnreadableImage:
        raise
    except Image.DecompressionBombError:
        raise UnreadableImage(path, too_large) from None
    except Image.UnidentifiedImageError:
        raise UnreadableImage(
            path, "it is not a JPEG, PNG, 8-bit TIFF, BMP or WebP image"
        ) from None
    except (OSError, SyntaxError, ValueError) as error:
        raise UnreadableImage(path, getattr(error, "strerror", None) or str(error)) from None


def _as_shown(image: Image.Image) -> Array:
    # A TIFF's fourth band is as often infrared as it is alpha.
    see_through = image.has_transparency_data and image.format != "TIFF"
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


def probe(path: PathLike) -> tuple[tuple[int, int], str]:
    """Proves that a file decodes. Returns its upright width and height, and a digest of it."""
    with _open(path):
        content = Path(path).read_bytes()
    with _open(path, content) as image:
        width, height = image.size
        if image.draft(None, (1, 1)):  # A JPEG is read to its end, but at an eighth of its size.
            image.load()
            if image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8):
                width, height = height, width
        else:
            height, width = _as_shown(image).shape[:2]
    return (width, height), hashlib.sha1(content, usedforsecurity=False).hexdigest()


def is_image(name: str) -> bool:
    return name.lower().endswith(SUFFIXES) and not os.path.basename(name).startswith(".")


def resize(image: Array, width: int, height: int) -> Array:
    """The area rule: shrink by averaging the pixels covered, and enlarge bilinearly."""
    shrinks = max(width, height) < max(image.shape[:2])
    method = cv2.INTER_AREA if shrinks else cv2.INTER_LINEAR_EXACT
    return cv2.resize(image, (width, height), interpolation=method)


def letterbox(image: Array, size: int) -> tuple[Array, Letterbox]:
    """The image on a grey square, [size, size, 3], and where it lies there."""
    place = Letterbox.fit(image.shape[1], image.shape[0], size)
    square = np.full((size, size, 3), PAD_VALUE, np.uint8)
    inner = resize(image, place.width, place.height)
    square[place.top : place.top + place.height, place.left : place.left + place.width] = inner
    return square, place
