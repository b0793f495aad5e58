"""Writes layers of features as a GeoPackage, or one layer as GeoJSON."""

import contextlib
import errno
import os
import shutil
import sqlite3
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyogrio
from pyogrio.errors import DataLayerError, DataSourceError
from rasterio.crs import CRS

from yolo_rs import files, receipts
from yolo_rs.geometry import Array
from yolo_rs.imagery import gdal_paths, styles


class MapLayer(NamedTuple):
    name: str
    kind: str  # Point, Polygon or MultiPolygon.
    wkb: Array
    fields: dict[str, Array]  # A masked value is written as NULL.
    style: str = ""  # QGIS's QML.


def is_geojson(path: Path) -> bool:
    return path.suffix.lower() == ".geojson"


def as_text(name: str) -> str:
    """A file's name may hold bytes that are not UTF-8."""
    return name.encode(errors="replace").decode()


def _add(path: str, layer: MapLayer, crs: CRS | str) -> None:
    is_json = is_geojson(Path(path))
    pyogrio.raw.write(
        path,
        layer.wkb if layer.kind else None,
        [np.ma.getdata(values) for values in layer.fields.values()],
        [*layer.fields],
        [v.mask if np.ma.is_masked(v) else None for v in layer.fields.values()],  # type: ignore[attr-defined]
        layer=layer.name,
        driver="GeoJSON" if is_json else "GPKG",
        geometry_type=layer.kind or None,
        crs=CRS.from_user_input(crs).to_wkt() if layer.kind else None,
        promote_to_multi=layer.kind == "MultiPolygon",
        layer_options={"RFC7946": "YES", "COORDINATE_PRECISION": "8"} if is_json else None,
    )


def _is_whole(path: Path, counts: dict[str, int]) -> bool:
    """GDAL can miss that the last bytes found no room."""
    if is_geojson(path):
        with path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - 5))
            return file.read() == b"\n]\n}\n"
    with contextlib.closing(sqlite3.connect(path)) as package:
        stored = {
            name: package.execute(f'SELECT count(*) FROM "{name}"').fetchone()[0] for name in counts
        }
        return stored == counts and package.execute("PRAGMA quick_check").fetchone() == ("ok",)


def write(path: Path, layers: Iterable[MapLayer], crs: CRS | str) -> None:
    """GeoJSON gets only the first layer, under the file's name."""
    with files.scratch_beside(path.with_name("map")) as folder:
        folder.mkdir()
        scratch, counts, styled = folder / f"map{path.suffix.lower()}", {}, dict[str, str]()
        try:
            for layer in layers:
                name = as_text(path.stem) if is_geojson(path) else layer.name
                _add(gdal_paths.plain(str(scratch)), layer._replace(name=name), crs)
                counts[name] = len(layer.wkb)
                styled |= {name: layer.style} if layer.style else {}
                if is_geojson(path):
                    break
            else:
                table = MapLayer(styles.TABLE, "", np.zeros(0), styles.rows(styled))
                _add(gdal_paths.plain(str(scratch)), table, crs)
            if not _is_whole(scratch, counts):
                raise DataSourceError("it was cut short, so the disk may be full")
        except (DataSourceError, DataLayerError, sqlite3.Error) as error:
            raise OSError(errno.EIO, str(error), str(path)) from None
        with scratch.open("rb") as source, receipts.writing(path) as file:
            shutil.copyfileobj(source, file)
