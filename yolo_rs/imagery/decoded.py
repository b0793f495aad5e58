"""Keeps large images decoded on disk, for callers that read one window of them after another.

A PNG, a JPEG or a TIFF of one strip has to be decoded whole for any window. Here that happens once
in a process. The pixels go into a temporary file, which the system caches as memory allows.
"""

import collections
import functools
import os
import shutil
import tempfile
import threading
from collections.abc import Hashable

import numpy as np

from yolo_rs.geometry import Array
from yolo_rs.imagery.image import Image, View, Window, resize

# Smaller images are quick enough to decode again.
MIN_SIDE = 2048
# The file takes at most this share of the room that was free for temporary files.
_SHARE_OF_DISK = 0.25

_Span = tuple[int, tuple[int, ...]]  # Where an array starts in the file, and its shape.


class _Decoded(Image):
    def __init__(self, original: Image, pixels: Array, valid: Array | None) -> None:
        self.georef, self._pixels, self._valid = original.georef, pixels, valid

    @property
    def size(self) -> tuple[int, int]:
        return self._pixels.shape[1], self._pixels.shape[0]

    def _read(self, window: Window, width: int, height: int) -> View:
        part = np.s_[window[1] : window[3], window[0] : window[2]]
        pixels = np.array(resize(self._pixels[part], width, height))
        if self._valid is None:
            return View(pixels, None)
        return View(pixels, resize(self._valid[part] * np.uint8(255), width, height) > 127)


class _Store:
    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (it lives as long as the process)
        self._room = _SHARE_OF_DISK * shutil.disk_usage(tempfile.gettempdir()).free
        self._spans: dict[Hashable, list[_Span]] = {}
        self._file_lock = threading.Lock()
        self._image_locks: dict[Hashable, threading.Lock] = collections.defaultdict(threading.Lock)

    def _append(self, array: Array) -> _Span:
        with self._file_lock:
            start = self._file.seek(0, os.SEEK_END)
            self._file.write(np.ascontiguousarray(array).data)
            self._file.flush()
            self._room -= array.nbytes
        return start, array.shape

    def open(self, key: Hashable, image: Image) -> Image:
        with self._image_locks[key]:
            if key not in self._spans:
                if 4 * image.longest**2 > self._room:
                    return image
                view = image.read((0, 0, *image.size), *image.size)
                self._spans[key] = [self._append(part) for part in view if part is not None]
        image.close()
        with self._file_lock:
            pixels, *valid = (np.memmap(self._file, np.uint8, "r", *s) for s in self._spans[key])
        return _Decoded(image, pixels, valid[0] if valid else None)


@functools.cache
def _store(process: int) -> _Store:
    """A forked process gets its own."""
    return _Store()


def kept(key: Hashable, image: Image) -> Image:
    """`image`, or its stored pixels. `key` must differ wherever the pixels would."""
    if image.longest <= MIN_SIDE:
        return image
    return _store(os.getpid()).open(key, image)
