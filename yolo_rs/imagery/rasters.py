"""Reads anything that rasterio opens, window by window."""

import contextlib
import functools
import os
import warnings
from collections.abc import Iterator

import numpy as np
import rasterio
from rasterio.enums import MaskFlags, Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window as RasterWindow

from yolo_rs.boxes import Array
from yolo_rs.imagery import bands as rules
from yolo_rs.imagery.geography import Georeference
from yolo_rs.imagery.image import Header, Image, View, Window, view_of
from yolo_rs.imagery.photos import UnreadableImage

MAX_SIDE, MAX_BANDS = 500_000, 512
# GDAL itself shrinks a window of more values than this, so that it is never whole in memory.
MAX_VALUES = 2**26
# GDAL's own default is a twentieth of the machine's memory.
CACHE_BYTES = 256 * 2**20
# The stretch comes from a grid of this many patches a side, each of this many pixels a side.
_PATCHES, _PATCH = 12, 64

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)


def _role(colour: str, description: str | None) -> str:
    named = (description or "").strip().lower()
    return named if named in (*rules.RGB, "nir") else colour


class Raster(Image):
    def __init__(self, path: str, bands: rules.Bands | None = None) -> None:
        """Without `bands` it gives only its header."""
        self.path = path
        with self._errors("it is not an image in a known format"):
            self._file = file = rasterio.open(os.path.abspath(path))
        try:
            self.header = self._header()
            self.place, self.block_height = self.header.place, file.block_shapes[0][0]
            if bands:
                self._choose(bands)
        except BaseException:
            self.close()
            raise

    def _header(self) -> Header:
        file = self._file
        if not file.count:
            inside = (
                f"; make a VRT of one, such as {file.subdatasets[0]}" if file.subdatasets else ""
            )
            raise UnreadableImage(self.path, f"it has no bands of its own{inside}")
        if max(file.shape) > MAX_SIDE or file.count > MAX_BANDS:
            limit = f"{MAX_SIDE:,} pixels a side and {MAX_BANDS} bands"
            raise UnreadableImage(self.path, f"it is past the limit of {limit}")
        if len(set(file.dtypes)) > 1:
            raise UnreadableImage(self.path, "its bands are of several types, so give them one")
        if "complex" in file.dtypes[0]:
            raise UnreadableImage(self.path, "its values are complex, so save their amplitude")
        roles = tuple(map(_role, (colour.name for colour in file.colorinterp), file.descriptions))
        self._palette = None
        if roles[0] == "palette":
            colours = file.colormap(1)
            self._palette = np.array([colours[i][:3] for i in range(len(colours))], np.uint8).T
        on_earth = file.crs and (file.crs.is_geographic or file.crs.is_projected)
        placed = on_earth and not (file.transform.is_identity or file.transform.is_degenerate)
        place = Georeference(file.crs, file.transform, self.size) if placed else None
        if self._palette is not None:
            return Header(self.size, place=place)
        return Header(self.size, roles, file.dtypes[0] != "uint8", place)

    def _choose(self, bands: rules.Bands) -> None:
        roles = self.header.roles
        try:
            self._indexes = bands.choose(roles)
            # An alpha band that was asked for is data: GDAL calls most fourth bands alpha.
            unused = (i for i, role in enumerate(roles, 1) if role == rules.ALPHA)
            self._alpha = next((i for i in unused if i not in self._indexes), None)
            dtype = np.dtype(self._file.dtypes[0] if self.header.deep else np.uint8)
            kept = _limits_of(self.path, os.path.getmtime(self.path), bands)
            if not kept:
                kept.append(bands.limits(dtype, self._sample))
            self._limits = kept[0]
        except rules.Misfit as error:
            raise UnreadableImage(self.path, str(error)) from None

    @property
    def size(self) -> tuple[int, int]:
        return self._file.width, self._file.height

    def close(self) -> None:
        self._file.close()

    @contextlib.contextmanager
    def _errors(self, reason: str) -> Iterator[None]:
        try:
            with rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES):
                yield
        except RasterioError as error:
            detail = " ".join(str(error.__cause__ or error).split())
            said = "" if "not recognized" in detail else f" ({detail})"
            raise UnreadableImage(self.path, reason + said) from None

    def _values(self, window: Window, shape: tuple[int, int] | None) -> tuple[Array, Array | None]:
        """The chosen bands, [bands, height, width], and where they hold data."""
        file, (left, top, right, bottom) = self._file, window
        where = {"window": RasterWindow(left, top, right - left, bottom - top), "out_shape": shape}
        indexes = self._indexes if self._palette is None else (1,)
        masks = []
        with self._errors("it is damaged or cut short"):
            resampling = Resampling.average if self._palette is None else Resampling.nearest
            values = file.read(indexes, resampling=resampling, **where)
            flags = file.mask_flag_enums[indexes[0] - 1]
            if self._alpha:
                masks.append(file.read(self._alpha, **where) > 0)
            elif MaskFlags.per_dataset in flags and MaskFlags.alpha not in flags:
                masks.append(file.read_masks(indexes[0], **where) > 0)
        if file.nodata is not None:  # In one band alone, that value is only a dark or bright pixel.
            whole = values.dtype.kind != "f" and file.nodata.is_integer()
            masks.append((values != (int(file.nodata) if whole else file.nodata)).any(axis=0))
        if values.dtype.kind == "f":
            masks.append(np.isfinite(values).all(axis=0))
        if self._palette is not None:
            values = self._palette[np.subtract(self._indexes, 1)].take(values[0], 1, mode="clip")
        return values, functools.reduce(np.logical_and, masks) if masks else None

    def _sample(self) -> Array:
        """Valid pixels from all over the scene, [bands, n]."""

        def pixels(window: Window, shape: tuple[int, int] | None = None) -> Array:
            values, valid = self._values(window, shape)
            return values.reshape(len(values), -1) if valid is None else values[:, valid]

        width, height = self.size
        if width * height <= 4 * (_PATCHES * _PATCH) ** 2:
            return pixels((0, 0, width, height))
        across, down = (
            np.linspace(0, max(0, side - _PATCH), _PATCHES).astype(int) for side in self.size
        )
        patches = [
            pixels((x, y, min(x + _PATCH, width), min(y + _PATCH, height)))
            for y in down
            for x in across
        ]
        if sum(patch.shape[1] > 0 for patch in patches) < _PATCHES:  # It is nearly all nodata.
            return pixels((0, 0, width, height), (min(height, 2048), min(width, 2048)))
        return np.hstack(patches)

    def _read(self, window: Window, width: int, height: int) -> View:
        count = (window[2] - window[0]) * (window[3] - window[1])
        too_many = count * len(self._indexes) > MAX_VALUES and count > width * height
        values, valid = self._values(window, (height, width) if too_many else None)
        return view_of(rules.stretch(values, self._limits), valid, width, height)


@functools.lru_cache(4096)
def _limits_of(path: str, changed: float, bands: rules.Bands) -> list[Array | None]:
    """A place to keep a scene's stretch, so that each chip does not sample it again."""
    return []
