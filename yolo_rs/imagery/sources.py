"""Opens a file, an array or a part of a file as an `Image`."""

import contextlib
import functools
import hashlib
import os
import weakref
from typing import Protocol, TypeAlias, TypeGuard

import numpy as np

from yolo_rs import addresses, files
from yolo_rs.errors import BadFile
from yolo_rs.files import PathLike
from yolo_rs.geometry import Array, along
from yolo_rs.geometry.letterbox import PAD_VALUE, Letterbox
from yolo_rs.imagery import bands as rules
from yolo_rs.imagery import decoded, photos, stretching
from yolo_rs.imagery.bands import Bands
from yolo_rs.imagery.image import Cutout, Header, Image, View, Window, resize, view_of


class OpenRaster(Protocol):
    """A dataset of rasterio's."""

    name: str
    closed: bool

    def read_masks(self) -> Array: ...


Source: TypeAlias = PathLike | Array | Cutout | OpenRaster

# Of a larger file, only this much is hashed, in pieces from all over it.
_DIGEST_BYTES, _DIGEST_PIECES = 2**29, 64


class InMemory(Image):
    """An array, [height, width, bands]."""

    def __init__(self, name: PathLike, bands: Bands, array: Array | None = None) -> None:
        self._name, self._bands, self._given = name, bands, array

    @functools.cached_property
    def _array(self) -> Array:
        return photos.read(self._name) if self._given is None else self._given

    @property
    def size(self) -> tuple[int, int]:
        return self._array.shape[1], self._array.shape[0]

    @functools.cached_property
    def _planes(self) -> tuple[Array, Array | None]:
        """The chosen bands, and the limits of their stretch."""
        planes = np.moveaxis(self._array, 2, 0)
        if self._bands.expected == 1 and (planes == planes[0]).all():
            planes = planes[:1]

        def sample() -> Array:
            values = planes[:, :: stretching.row_step(planes[0].size)].reshape(len(planes), -1)
            return values[:, np.isfinite(values).all(axis=0)]

        try:
            planes = planes[np.subtract(self._bands.choose([""] * len(planes)), 1)]
            return planes, self._bands.limits(planes.dtype, sample)
        except rules.Misfit as error:
            raise BadFile(self._name, str(error)) from None

    def _read(self, window: Window, width: int, height: int) -> View:
        part = np.s_[window[1] : window[3], window[0] : window[2]]
        if _is_plain(self._bands):
            return View(resize(self._array[part], width, height), None)
        planes, limits = self._planes
        planes = np.ascontiguousarray(planes[:, part[0], part[1]])
        valid = np.asarray(np.isfinite(planes).all(axis=0)) if planes.dtype.kind == "f" else None
        return view_of(stretching.to_8_bits(planes, limits), valid, width, height)


class Photo(InMemory):
    """A photograph, which is decoded only when its pixels are first needed."""

    random_access = False

    def __init__(self, path: PathLike, bands: Bands) -> None:
        super().__init__(path, bands)
        self._longest = photos.longest_side(path)

    @property
    def longest(self) -> int:
        return self._longest

    def fingerprint(self) -> str:
        return repr(files.identity(self._name))


def _is_plain(bands: Bands) -> bool:
    return not bands.indexes and bands.stretch == "auto"


def _from_array(source: Array, bands: Bands) -> InMemory:
    array = np.asarray(source)
    if array.ndim == 2:
        array = np.dstack([array] * (3 if _is_plain(bands) else 1))
    usable = array.ndim == 3 and array.size and array.dtype.kind in "uif"
    if _is_plain(bands) and not (usable and array.dtype == np.uint8 and array.shape[2] == 3):
        wanted = "uint8 RGB, [height, width, 3]"
    elif not usable:
        wanted = "numbers, [height, width, bands]"
    else:
        return InMemory("An array", bands, np.ascontiguousarray(array))
    raise BadFile("An array", f"it is {array.dtype} of shape {array.shape}; give {wanted}")


def _is_open_raster(source: object) -> TypeGuard[OpenRaster]:
    return hasattr(source, "read_masks")


def name_of(source: Source) -> str:
    name = source.path if isinstance(source, Cutout) else source
    name = name.name if _is_open_raster(name) else name
    return addresses.public(os.fspath(name)) if isinstance(name, str | os.PathLike) else "an array"


def open_image(source: Source, bands: Bands | None, revisited: bool = False) -> Image:
    """The whole image that `source` is, or is a part of. The caller closes it.

    Without `bands` it is only to be measured. With `revisited`, a large image that can only be
    decoded whole is kept for the next time.
    """
    if isinstance(source, Cutout):
        source = source.path
    if _is_open_raster(source):
        from yolo_rs.imagery.rasters import Raster

        return Raster(source, bands)
    if not isinstance(source, str | os.PathLike):
        return _from_array(np.asarray(source), bands or Bands())
    try:
        image: Image = Photo(source, bands or Bands())
    except photos.NotAPhoto:
        from yolo_rs.imagery.rasters import Raster  # GDAL takes a while to load.

        image = Raster(os.fspath(source), bands)
    if not revisited or image.random_access:
        return image
    return decoded.kept((image.fingerprint(), bands), image)


class Memento:
    """Leads back to a source for as long as that exists, without keeping an array in memory."""

    def __init__(self, source: Source | None = None) -> None:
        source = source.path if isinstance(source, Cutout) else source
        path = source.name if _is_open_raster(source) else source
        self._path = path if isinstance(path, str | os.PathLike) else None
        self._held = (
            weakref.ref(source)
            if isinstance(source, np.ndarray) or _is_open_raster(source)
            else None
        )

    def __reduce__(self) -> tuple[type, tuple[object]]:
        return Memento, (self._path,)

    def source(self) -> Source | None:
        held = self._held() if self._held else None
        return self._path if held is None or getattr(held, "closed", False) else held


def raster_header(path: str) -> Header | None:
    """Nothing for a plain photograph."""
    try:
        photos.longest_side(path)
    except photos.NotAPhoto:
        from yolo_rs.imagery.rasters import Raster

        with contextlib.closing(Raster(path)) as raster:
            return raster.header
    return None


def _digest(path: str) -> str:
    size = os.path.getsize(path)
    with open(path, "rb") as file:
        if size <= _DIGEST_BYTES:
            return hashlib.file_digest(file, "sha1").hexdigest()
        digest = hashlib.sha1(str(size).encode())
        for start in range(0, size, size // _DIGEST_PIECES):
            file.seek(start)
            digest.update(file.read(2**20))
        return digest.hexdigest()


def probe(path: str) -> tuple[Header, str]:
    """A file's header and a digest of it. A photograph is also proved to be whole."""
    header = raster_header(path)
    return (header, _digest(path)) if header else photos.probe(path)


def chip(image: Image, cutout: Cutout, size: int) -> Array:
    """A cutout as a square of this side, grey outside its outline."""
    from yolo_rs.imagery import outlines

    pixels = image.read(cutout.window, size, size).pixels
    inside = outlines.mask(cutout.outline, cutout.window, size)
    return pixels if inside is None else np.where(inside[..., None], pixels, np.uint8(PAD_VALUE))


def glance(
    source: Source, boxes: Array, longest: int, window: Window | None = None, revisited: bool = True
) -> tuple[Array, Array]:
    """An RGB picture of at most this size for people to look at, and `boxes` in its pixels."""
    with contextlib.closing(open_image(source, Bands(for_show=True), revisited)) as image:
        window = window or (source.window if isinstance(source, Cutout) else (0, 0, *image.size))
        left, top = window[:2]
        right, bottom = np.minimum(window[2:], image.size).tolist()
        width, height = right - left, bottom - top
        layout = Letterbox.fit(width, height, min(longest, max(width, height)))
        pixels = image.read((left, top, right, bottom), layout.width, layout.height).pixels
    return pixels, (boxes - along(boxes, (left, top))) * along(boxes, layout.gain)
