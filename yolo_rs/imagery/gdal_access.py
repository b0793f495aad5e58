"""Opens rasters so that GDAL goes only to addresses that the user has named.

Many formats can refer to other data, on any server. So a local file is opened without the drivers
that speak to servers, with GDAL's network file systems shut, and only after what it refers to has
been checked in the same way. What lies at an address must be a GeoTIFF, which refers to nothing.
"""

import contextlib
import functools
import json
import logging
import os
import re
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import rasterio

from yolo_rs import addresses, files
from yolo_rs.errors import BadFile
from yolo_rs.imagery import gdal_paths

_NETWORK_DRIVERS = {
    "HTTP", "WMS", "WMTS", "WCS", "OGCAPI", "DAAS", "EEDA", "EEDAI", "PLMOSAIC", "PLSCENES", "NGW",
    "STACIT", "STACTA", "GTI", "MRF", "KMLSUPEROVERLAY", "GDALG", "PostGISRaster", "DERIVED", "MAP",
}  # fmt: skip
_FILE_SYSTEMS = {"s3": "/vsis3/", "gs": "/vsigs/"}
_LOCAL = {"CPL_VSIL_CURL_ALLOWED_FILENAME": "none"}
_REMOTE = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "EMPTY_DIR",  # No file beside the scene is asked for.
    "CPL_VSIL_CURL_NON_CACHED": "/vsicurl/:/vsis3/:/vsigs/",  # It may have changed since.
    "GDAL_HTTP_MAX_RETRY": "5",
    "GDAL_HTTP_RETRY_DELAY": "0.5",
    "GDAL_HTTP_CONNECTTIMEOUT": "20",
    "GDAL_HTTP_LOW_SPEED_TIME": "60",
    "GDAL_HTTP_LOW_SPEED_LIMIT": "100",
}
# How a VRT names a part of a local file, or a file in a local archive.
_INSIDE = re.compile(
    r"(?i)(netcdf|hdf[45]\w*|gpkg|nitf_im|gtiff_dir|sentinel2\w*):|/vsi(zip|tar|gzip)/"
)
_SERVICE = re.compile(rb"(?i)<OGRVRT|<OGRWFS|WFS_Capabilities|gdal_streamed_alg|/wfs\b.*schemaLoc")
MAX_DEPTH = 8


def _hide_secrets(record: logging.LogRecord) -> bool:
    record.msg, record.args = addresses.without_secrets(record.getMessage()), ()
    return True


for _name in ("_env", "_err", "_base", "_io"):
    logging.getLogger(f"rasterio.{_name}").addFilter(_hide_secrets)


def options(path: str) -> dict[str, str]:
    """GDAL's settings for all work on this raster. For an address, the environment's own win."""
    if addresses.is_address(path):
        return {name: value for name, value in _REMOTE.items() if name not in os.environ}
    return _LOCAL


def _refers_elsewhere(path: str) -> BadFile:
    return BadFile(path, "it refers to data that is no file here; name each such address yourself")


@functools.cache
def _local_drivers() -> list[str]:
    with rasterio.Env() as environment:
        return [name for name in environment.drivers() if name not in _NETWORK_DRIVERS]


def _sources(path: str) -> Iterator[tuple[str, bool]]:
    """What a VRT refers to, and whether GDAL opens that as a raster or reads it as bare bytes."""
    try:
        root = ElementTree.parse(path).getroot()
    except ElementTree.ParseError as error:
        raise BadFile(path, f"it is not valid XML ({error})") from None
    for parent in root.iter():
        is_raster = parent.get("subClass") != "VRTRawRasterBand"
        # GDAL takes an attribute for a child, in any case.
        for key, value in [*parent.attrib.items(), *((c.tag, c.text or "") for c in parent)]:
            if re.search(r"(?i)source(filename|dataset)$|dempath$", key):
                yield value.strip(), is_raster


def _require_source(owner: str, source: str, is_raster: bool, depth: int) -> list[str]:
    if "://" in source or depth > MAX_DEPTH:
        raise _refers_elsewhere(owner)
    places = [
        p for p in {os.path.join(os.path.dirname(owner), source), source} if os.path.isfile(p)
    ]
    if not (places or _INSIDE.match(source)):
        raise _refers_elsewhere(owner)
    if not is_raster:
        return places
    return [member for place in places for member in _members(files.identity(place), place, depth)]


@functools.lru_cache(4096)
def _members(_identity: Hashable, path: str, depth: int) -> list[str]:
    file, members = _open_local(path, depth)
    file.close()
    return members


def _open_local(path: str, depth: int) -> tuple[rasterio.DatasetReader, list[str]]:
    with open(path, "rb") as start:
        sources = [*_sources(path)] if b"<VRTDataset" in start.read(2048) else []
    beside = (path + end for end in (".ovr", ".OVR", ".msk", ".MSK"))
    sources += [(os.path.abspath(name), True) for name in beside if os.path.isfile(name)]
    members = [
        m for source in dict.fromkeys(sources) for m in _require_source(path, *source, depth + 1)
    ]
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(rasterio.DatasetReader(gdal_paths.plain(path), _local_drivers()))
        if overviews := file.get_tag_item("OVERVIEW_FILE", "OVERVIEWS"):
            members += _require_source(path, overviews.removeprefix(":::BASE:::"), True, depth + 1)
        stack.pop_all()
    return file, [path, *members]


def open_raster(path: str) -> tuple[rasterio.DatasetReader, list[str]]:
    """Also returns the local files that hold its pixels. Call it under `options`."""
    if not addresses.is_address(path):
        return _open_local(path, 0)
    scheme, _, rest = path.partition("://")
    system = _FILE_SYSTEMS.get(scheme.lower())
    return rasterio.DatasetReader(system + rest if system else f"/vsicurl/{path}", "GTiff"), []


def require_local_features(path: str) -> None:
    """Refuses a vector file that describes a service, or whose CRS is a link to be fetched."""

    def check(members: dict[str, Any]) -> None:
        if str({k.lower(): v for k, v in members.items()}.get("type")).lower() in ("link", "url"):
            found.append("properties" in map(str.lower, members))

    found: list[bool] = []
    with open(path, "rb") as file:
        start = file.read(2**14)
    if start.lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"{"):
        content = Path(path).read_bytes()
        if re.search(rb'(?i)"(link|url)|\\u00[4-7]', content):
            try:
                json.loads(content.decode("utf-8-sig", "replace"), object_hook=check, strict=False)
            except (ValueError, RecursionError) as error:
                raise BadFile(path, f"it is not valid JSON ({error})") from None
    if any(found) or _SERVICE.search(start):
        raise BadFile(path, "it refers to an address; save it as a GeoPackage, with its CRS in it")
