"""Scenes at an address, and files that would lead to one."""

import json
import logging

import blobs
import numpy as np
import pyogrio
import pytest
import rasterio.shutil
from helpers import geojson, geotiff, write
from range_server import serving

from yolo_rs.errors import UserError
from yolo_rs.imagery import rasters, vectors


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    ground = blobs.painted((4096, 4096), [[2000, 2000, 2040, 2040], [100, 100, 140, 140]])
    ground += np.random.default_rng(0).integers(0, 4, ground.shape, np.uint8)
    (folder / "bucket").mkdir()
    options = {"driver": "COG", "blocksize": 256, "compress": "zstd", "level": 1}
    rasterio.shutil.copy(geotiff(folder / "plain.tif", ground), folder / "bucket/a.tif", **options)
    with serving(folder) as (address, sent):
        yield folder, address, sent


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(rasters, "WAITS", (0,))


def test_a_hundredth_of_a_scene_costs_few_bytes_and_no_token_is_shown(
    server, detect, tmp_path, capfd, caplog
):
    folder, address, sent = server
    area, output = (
        geojson(tmp_path / "aoi.geojson", [[1830, 1830, 2240, 2240]]),
        tmp_path / "a.gpkg",
    )
    caplog.set_level(logging.DEBUG)
    sent()
    write(folder / "fail", "11")
    scenes = (
        f"{address}/{name}?token=s3cret".replace("//", "//me:s3cret@")
        for name in ("bucket/a.tif", "gone.tif")
    )
    assert detect(*scenes, aoi=area, output=output) == 1
    assert sum(sent()) < 0.08 * (folder / "bucket/a.tif").stat().st_size
    assert pyogrio.raw.read(output, "detections")[3][-1].tolist() == [f"{address}/bucket/a.tif"]
    said = capfd.readouterr().err
    assert "gone.tif cannot be read" in said and "s3cret" not in said + caplog.text
    assert not any(b"s3cret" in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())


def test_a_coarse_model_reads_an_overview(server):
    folder, address, sent = server
    sent()
    assert len(blobs.detector(scale=0.125)(f"{address}/bucket/a.tif")) == 2
    assert sum(sent()) < 0.05 * (folder / "bucket/a.tif").stat().st_size


@pytest.mark.parametrize("scheme", ["s3", "gs"])
def test_buckets(scheme, server, monkeypatch):
    address = server[1]
    settings = {"AWS_NO_SIGN_REQUEST": "YES", "AWS_S3_ENDPOINT": address.removeprefix("http://")}
    settings |= {"AWS_HTTPS": "NO", "AWS_VIRTUAL_HOSTING": "FALSE"}
    for name, value in (
        settings | {"GS_NO_SIGN_REQUEST": "YES", "CPL_GS_ENDPOINT": f"{address}/"}
    ).items():
        monkeypatch.setenv(name, value)
    assert len(blobs.detector(scale=0.125)(f"{scheme}://bucket/a.tif")) == 2


def vrt(source):
    band = (
        f'<SimpleSource><SourceFilename relativeToVRT="1">{source}</SourceFilename></SimpleSource>'
    )
    band = f'<VRTRasterBand dataType="Byte" band="1">{band}</VRTRasterBand>'
    return f'<VRTDataset rasterXSize="99" rasterYSize="99">{band}</VRTDataset>'


def test_no_file_leads_to_an_address(server, tmp_path):
    _, address, sent = server
    scene = f"{address}/bucket/a.tif"
    service = (
        f'<GDAL_WMS><Service name="TMS"><ServerUrl>{address}/${{z}}</ServerUrl></Service>'
        "<DataWindow><SizeX>99</SizeX><SizeY>99</SizeY><TileLevel>0</TileLevel></DataWindow></GDAL_WMS>"
    )
    geotiff(tmp_path / "plain.tif", np.zeros((99, 99), np.uint8))
    assert not len(blobs.detector()(write(tmp_path / "fine.vrt", vrt("plain.tif"))))
    sent()
    write(tmp_path / "plain.tif.ovr", vrt(scene))
    texts = {"a.vrt": vrt(f"/vsicurl/{scene}"), "b.tif": vrt(scene), "c.tif": service}
    for name, text in (
        texts | {"d.vrt": vrt("b.tif"), "e.vrt": vrt("c.tif"), "f.vrt": vrt("f.vrt")}
    ).items():
        with pytest.raises(UserError):
            blobs.detector()(write(tmp_path / name, text))
    with pytest.raises(UserError, match="refers to"):
        blobs.detector()(tmp_path / "plain.tif")
    link = {
        "type": "FeatureCollection",
        "crs": {"type": "link", "properties": {"href": scene}},
        "features": [],
    }
    layer = f'<OGRVRTLayer name="a"><SrcDataSource>{scene}</SrcDataSource></OGRVRTLayer>'
    for text in (json.dumps(link), f"<OGRVRTDataSource>{layer}</OGRVRTDataSource>"):
        with pytest.raises(UserError, match="refers to an address"):
            vectors.read(str(write(tmp_path / "a.geojson", text)))
    assert not sent()
