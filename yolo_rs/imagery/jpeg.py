"""Decodes JPEG files, and notices holes in them, which Pillow and OpenCV paint over in silence."""

import re

import simplejpeg

from yolo_rs.geometry import Array

END = b"\xff\xd9"
# libjpeg's warnings that mean lost pixels. Its others are about harmless quirks of cameras.
LOST_PIXELS = re.compile(r"(?i)premature end|bad (Huffman|arithmetic) code|instead of RST")
_LEFT_OVER = re.compile(r"extraneous bytes before marker 0xd[0-79]")


def _has_hole(content: bytes) -> bool:
    """Whether zeros stand among the compressed pixels, and not only as padding after them."""
    start = content.rfind(b"\xff\xda")
    pixels = content[start:].partition(END)[0]
    return bytes(256) in pixels.rstrip(b"\0")


def decode(content: bytes, shrunk: bool = False) -> Array | None:
    """RGB as it is stored, or with `shrunk` at an eighth of its size.

    None for a sound file that is left to Pillow, such as one in CMYK. Raises ValueError if pixels
    are lost. A file that lacks only its end marker has lost none.
    """
    try:
        return simplejpeg.decode_jpeg(content + END, min_height=int(shrunk), min_width=int(shrunk))
    except ValueError as error:
        if LOST_PIXELS.search(str(error)) or (_LEFT_OVER.search(str(error)) and _has_hole(content)):
            raise ValueError(f"it is damaged or cut short ({error})") from None
    return None
