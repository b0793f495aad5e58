"""Tells imagery from the rasters that lie beside it: masks, height models and indices.

No sign is proof alone, since a data set may be all radar or all grey. So a raster is only ever
passed over for a rival that lacks the sign: one of the same name, ground or folder.
"""

import contextlib
import functools
import re
from collections.abc import Callable

import numpy as np

from yolo_rs import files
from yolo_rs.errors import BadFile
from yolo_rs.imagery import photos, sources
from yolo_rs.imagery.bands import Bands, data_bands

_WORDS = re.compile(
    r"masks?|labels?|gt|seg|segmentation\w*|instances?|semantic|n?dsm|dem|dtm|chm|heights?"
    r"|elevation|depth|hillshade|slope|ndvi|ndwi|udm|qa"
)
_MASK_VALUES = 24  # A band with no more values than this holds class numbers.


def _named_so(name: str) -> bool:
    return any(map(_WORDS.fullmatch, re.findall(r"[a-z]+", name.lower())))


@functools.lru_cache(4096)
def _contents(identity: tuple[str, int, int]) -> tuple[bool, bool]:
    """Whether a raster is one band of few values, and whether it is one of over 8 bits."""
    path = identity[0]
    with contextlib.suppress(BadFile):  # It is named when it is read.
        header = sources.raster_header(path)
        if not header and photos.is_one_band(path):
            return len(np.unique(photos.read(path)[::4, :, 0])) <= _MASK_VALUES, False
        if header and len(data_bands(header.roles)) == 1:
            from yolo_rs.imagery.rasters import Raster

            with contextlib.closing(Raster(path, Bands(stretch="0,1"))) as raster:
                return len(np.unique(raster.sample())) <= _MASK_VALUES, header.deep
    return False, False


def imagery_among(names: list[str], path_of: Callable[[str], str], same_ground: bool) -> list[str]:
    """Those of some rival rasters that are imagery. `names` are their paths in the data set.

    With `same_ground`, one deep band beside a picture is a height model and not another sensor's.
    """
    signs: list[Callable[[str], bool]] = [
        _named_so,
        lambda name: _contents(files.identity(path_of(name)))[0],
        lambda name: same_ground and _contents(files.identity(path_of(name)))[1],
    ]
    for sign in signs:
        if len(names) > 1:
            names = [name for name in names if not sign(name)] or names
    return names
