"""Reads anything that rasterio opens, window by window."""

import contextlib
import functools
import hashlib
import itertools
import logging
import os
import threading
import time
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import cv2
import numpy as np
import rasterio
from rasterio.enums import MaskFlags, Resampling
from rasterio.errors import NodataShadowWarning, NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window as RasterWindow

from yolo_rs import addresses, files
from yolo_rs.errors import BadFile
from yolo_rs.geometry import Array
from yolo_rs.geometry.upright import area
from yolo_rs.imagery import bands as rules
from yolo_rs.imagery import gdal_access, geography, jpeg, stretching
from yolo_rs.imagery.image import Header, Image, View, Window, view_of

MAX_SIDE, MAX_BANDS = 500_000, 512
# GDAL itself shrinks a window of more values than this, so that it is never whole in memory.
MAX_VALUES = 2**26
# GDAL's own default is a twentieth of the machine's memory.
CACHE_BYTES = 256 * 2**20
# A larger scene is sampled in a grid of this many patches a side, each of this many pixels a side.
_SAMPLED_WHOLE, _PATCHES, _PATCH = 2**24, 16, 128
# At an address, an overview of at least this side is sampled in their place.
_OVERVIEW = 200
# Seconds before each new try, when a read from an address fails in a way that GDAL does not retry.
WAITS = (0.5, 2, 8)

warnings.filterwarnings("ignore", category=NotGeoreferencedWarning)
warnings.filterwarnings("ignore", category=NodataShadowWarning)


class _LostPixels(logging.Handler):
    """GDAL only logs a warning for a hole in JPEG data. This keeps it for the thread that read."""

    heard = threading.local()

    def emit(self, record: logging.LogRecord) -> None:
        if jpeg.LOST_PIXELS.search(message := record.getMessage()):
            self.heard.message = message.rpartition(":")[2].strip()


logging.getLogger("rasterio").addHandler(_LostPixels(logging.WARNING))


def _role(colour: str, description: str | None) -> str:
    named = (description or "").strip().lower()
    return named if named in (*rules.RGB, "nir") else colour


@functools.lru_cache(4096)
def _known_of(file: Hashable) -> dict[Hashable, Any]:
    """What sampling has told of a file, so that each chip does not sample it again."""
    return {}


class Raster(Image):
    _cache_bytes = CACHE_BYTES  # GDAL has one cache for the whole process.
    _alpha: int | None = None

    def __init__(
        self, source: str | rasterio.DatasetReader, bands: rules.Bands | None = None
    ) -> None:
        """Without `bands` it gives only its header. An open dataset stays its owner's to close."""
        self._is_lent, self._is_remote = not isinstance(source, str), addresses.is_address(source)
        if isinstance(source, str):
            self.path = source
            self._open()
        else:
            self.path, self._file = source.name, source
            if source.closed:
                raise BadFile(self.path, "it has been closed")
        file = self._file
        try:
            self.header = self._header()
            self._allow_for_strips()
            self.georef, self.block_height = self.header.georef, file.block_shapes[0][0]
            self.is_striped = file.block_shapes[0][1] >= file.width
            if bands:
                self._choose(bands)
        except BaseException:
            self.close()
            raise

    def _open(self) -> None:
        local, remote = "it is not an image in a known format", "no GeoTIFF could be had from there"
        with self._errors(remote if self._is_remote else local):
            self._file, self._members = gdal_access.open_raster(self.path)

    @functools.cached_property
    def _identity(self) -> Hashable:
        if self._is_lent:  # Its owner may change it at any time.
            return object()
        if not self._is_remote:
            return tuple(map(files.identity, self._members))
        file = self._file
        rows, columns = (-(-a // b) for a, b in zip(file.shape, file.block_shapes[0], strict=True))
        blocks = np.unique(np.linspace(0, rows * columns - 1, 64, dtype=int)).tolist()
        with self._errors():  # A block's place in the file follows from the sizes of all before it.
            return self.path, *(
                file.get_tag_item(f"BLOCK_{item}_{i % columns}_{i // columns}", "TIFF", 1)
                for i in blocks
                for item in ("OFFSET", "SIZE")
            )

    def fingerprint(self) -> str:
        if not self._is_remote:
            return repr(self._identity)
        # GDAL tells no time of change for an address, so the pixels have to tell.
        if self._file.compression:
            return repr(self._identity).replace(self.path, addresses.public(self.path))
        if not self._file.overviews(1):
            return os.urandom(16).hex()
        return hashlib.sha256(self._overview(self._file.indexes)[0].tobytes()).hexdigest()

    def _overview(self, indexes: Sequence[int]) -> tuple[Array, Array | None]:
        """The coarsest one that is still of some size. It takes few bytes to fetch."""
        factors = self._file.overviews(1)
        factor = max((f for f in factors if self.longest / f >= _OVERVIEW), default=factors[0])
        width, height = (max(1, side // factor) for side in self.size)
        return self._values(indexes, (0, 0, *self.size), (height, width))

    @property
    def _samples_overview(self) -> bool:
        return self._is_remote and bool(self._file.overviews(1))

    @property
    def date(self) -> str:
        with self._errors():
            tags = self._file.tags() | self._file.tags(ns="IMAGERY")
        return next((v for k, v in tags.items() if k.upper().startswith("ACQUISITION")), "")

    def _header(self) -> Header:
        file = self._file
        if not file.count:
            inside = (
                f"; make a VRT of one, such as {file.subdatasets[0]}" if file.subdatasets else ""
            )
            raise BadFile(self.path, f"it has no bands of its own{inside}")
        if max(file.shape) > MAX_SIDE or file.count > MAX_BANDS:
            limit = f"{MAX_SIDE:,} pixels a side and {MAX_BANDS} bands"
            raise BadFile(self.path, f"it is past the limit of {limit}")
        if len(set(file.dtypes)) > 1:
            raise BadFile(self.path, "its bands are of several types, so give them one")
        if "complex" in file.dtypes[0]:
            raise BadFile(self.path, "its values are complex, so save their amplitude")
        roles = tuple(map(_role, (colour.name for colour in file.colorinterp), file.descriptions))
        roles = tuple(
            rules.DATA_TAGGED_ALPHA if role == rules.ALPHA and not self._is_alpha(band) else role
            for band, role in enumerate(roles, 1)
        )
        self._palette = None
        if roles[0] == "palette":
            colours = file.colormap(1)
            self._palette = np.array([colours[i][:3] for i in range(len(colours))], np.uint8).T
        georef = geography.georeference_of(file, self.path)
        if self._palette is not None:
            return Header(self.size, georef=georef, is_raster=True)
        return Header(self.size, roles, file.dtypes[0] != "uint8", georef, is_raster=True)

    def _allow_for_strips(self) -> None:
        """A strip that does not fit GDAL's cache would be decoded again for each window."""
        file, (rows, columns) = self._file, self._file.block_shapes[0]
        strip = rows * columns * file.count * np.dtype(file.dtypes[0]).itemsize
        Raster._cache_bytes = max(Raster._cache_bytes, strip + CACHE_BYTES // 2)
        # GDAL shows one large, compressed strip of 8 bits as rows, which it can only read in order.
        in_order = file.driver == "GTiff" and rows == 1 and file.compression
        in_order = in_order and not file.get_tag_item("BLOCK_OFFSET_0_1", "TIFF", 1)
        self.random_access = not (
            in_order or strip > MAX_VALUES / 4 or file.driver in ("PNG", "JPEG")
        )

    def _once(self, question: Hashable, find: Callable[[], Any]) -> Any:
        known = _known_of(self._identity)
        if question not in known:
            known[question] = find()
        return known[question]

    def _is_alpha(self, band: int) -> bool:
        """A real alpha band is fully opaque nearly everywhere that it is not 0."""

        def find() -> bool:
            with self._errors():
                rows = (self._file.read(band, window=_as_gdal(w))[::4] for w in self._patches(8))
                if self._samples_overview:
                    rows = (self._file.read(band, out_shape=(s, s)) for s in [_OVERVIEW])
                values = np.concatenate([part[part > 0] for part in rows])
            return not values.size or bool((values == values.max()).mean() > 0.5)

        return self._once(band, find)

    def _choose(self, bands: rules.Bands) -> None:
        roles = self.header.roles
        try:
            self._indexes = bands.choose(roles)
            # An alpha band that was asked for is data.
            unused = (i for i, role in enumerate(roles, 1) if role == rules.ALPHA)
            self._alpha = next((i for i in unused if i not in self._indexes), None)
            dtype = np.dtype(self._file.dtypes[0] if self.header.deep else np.uint8)
            self._limits = self._once(bands, lambda: bands.limits(dtype, self.sample))
        except rules.Misfit as error:
            raise BadFile(self.path, str(error)) from None

    @property
    def size(self) -> tuple[int, int]:
        return self._file.width, self._file.height

    def close(self) -> None:
        if not self._is_lent:
            self._file.close()

    @contextlib.contextmanager
    def _errors(self, reason: str = "it is damaged or cut short") -> Iterator[None]:
        _LostPixels.heard.message = None
        try:
            options = {} if self._is_lent else gdal_access.options(self.path)
            with rasterio.Env(GDAL_CACHEMAX=Raster._cache_bytes, **options):
                yield
        except (RasterioError, OSError, UnicodeError) as error:
            detail = " ".join(str(error.__cause__ or error).split())
            said = "" if "not recognized" in detail else f" ({detail})"
            raise BadFile(self.path, reason + said) from None
        if _LostPixels.heard.message:
            raise BadFile(self.path, f"{reason} ({_LostPixels.heard.message})")

    def _values(
        self, indexes: Sequence[int], window: Window, shape: tuple[int, int] | None = None
    ) -> tuple[Array, Array | None]:
        """These bands, and where GDAL's masks give each data. Both are [bands, height, width]."""
        for wait in WAITS if self._is_remote else ():
            try:
                return self._values_once(indexes, window, shape)
            except BadFile:
                time.sleep(wait)
                with contextlib.suppress(BadFile):
                    self._open()
        return self._values_once(indexes, window, shape)

    def _values_once(
        self, indexes: Sequence[int], window: Window, shape: tuple[int, int] | None
    ) -> tuple[Array, Array | None]:
        file, where = self._file, {"window": _as_gdal(window), "out_shape": shape}
        stored = indexes if self._palette is None else (1,)
        masks = []
        with self._errors():
            resampling = Resampling.average if self._palette is None else Resampling.nearest
            values = file.read(stored, resampling=resampling, **where)
            flags = {flag for index in stored for flag in file.mask_flag_enums[index - 1]}
            if self._alpha:
                masks.append(file.read((self._alpha,), **where) > 0)
            if flags != {MaskFlags.all_valid} and MaskFlags.alpha not in flags:
                masks.append(file.read_masks(stored, **where) > 0)
        if values.dtype.kind == "f":
            masks.append(np.isfinite(values).all(axis=0, keepdims=True))
        if self._palette is not None:
            values = self._palette[np.subtract(indexes, 1)].take(values[0], 1, mode="clip")
        if not masks:
            return values, None
        return values, np.broadcast_to(functools.reduce(np.logical_and, masks), values.shape)

    def _patches(self, count: int) -> Iterator[Window]:
        """Windows in a grid all over the scene, from top to bottom."""
        width, height = self.size
        across, down = (
            np.unique(
                np.linspace(0, max(0, side - _PATCH), min(count, side // _PATCH + 1), dtype=int)
            )
            for side in self.size
        )
        for y, x in itertools.product(down.tolist(), across.tolist()):
            yield x, y, min(x + _PATCH, width), min(y + _PATCH, height)

    def sample(self) -> Array:
        """Rows of valid pixels of the chosen bands from all over the scene, [bands, n]."""

        def rows(window: Window, step: int, shape: tuple[int, int] | None = None) -> Array:
            values, valid = self._values(self._indexes, window, shape)
            values = values[:, ::step]
            if valid is None:
                return values.reshape(len(values), -1)
            return values[:, valid[:, ::step].all(axis=0)]

        if self._samples_overview:
            values, valid = self._overview(self._indexes)
            return (
                values.reshape(len(values), -1) if valid is None else values[:, valid.all(axis=0)]
            )
        width, height = self.size
        everything = 0, 0, width, height
        if width * height <= min(_SAMPLED_WHOLE, MAX_VALUES // len(self._indexes)):
            sample = rows(everything, stretching.row_step(width * height))
        else:
            sample = np.hstack([rows(window, 4) for window in self._patches(_PATCHES)])
        if sample.shape[1] >= min(width * height // 16, _PATCH**2):
            return sample
        # It is nearly all nodata, or one band is.
        values, valid = self._values(
            self._indexes, everything, (min(height, 2048), min(width, 2048))
        )
        if valid is None or not valid.any():
            return sample
        return values[:, valid[valid.any(axis=(1, 2))].all(axis=0)]

    def _read(self, window: Window, width: int, height: int) -> View:
        count = (window[2] - window[0]) * (window[3] - window[1])
        too_many = count * len(self._indexes) > MAX_VALUES and count > width * height
        # GDAL then reads an overview, which at an address saves most of the bytes.
        shrinks = too_many or (self._is_remote and count >= 4 * width * height)
        values, valid = self._values(self._indexes, window, (height, width) if shrinks else None)
        # In one band alone, the nodata value is only a dark or a bright pixel.
        valid = None if valid is None else np.asarray(valid.any(axis=0))
        return view_of(stretching.to_8_bits(values, self._limits), valid, width, height)

    def shares_with_data(self, window: Window, boxes: Array) -> Array:
        """How much of each box lies on data. It reads every band of the window, so damage shows."""
        left, top, right, bottom = window
        indexes, missing = rules.data_bands(self.header.roles), np.zeros(len(boxes))
        boxes = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])]).astype(int)
        rows = min(max(self.block_height, 256), 1024)
        columns = max(256, MAX_VALUES // 4 // rows // len(indexes))
        for y, x in itertools.product(range(top, bottom, rows), range(left, right, columns)):
            cell = x, y, min(x + columns, right), min(y + rows, bottom)
            valid = self._values(indexes, cell)[1]
            if valid is not None and (gaps := ~valid.any(axis=0)).any():
                sums = cv2.integral(np.asarray(gaps, np.uint8))
                x1, y1, x2, y2 = (np.clip(boxes, cell[:2] * 2, cell[2:] * 2) - cell[:2] * 2).T
                missing += sums[y2, x2] - sums[y1, x2] - sums[y2, x1] + sums[y1, x1]
        return 1 - missing / np.maximum(area(boxes), 1)


def _as_gdal(window: Window) -> RasterWindow:
    left, top, right, bottom = window
    return RasterWindow(left, top, right - left, bottom - top)
