"""Many scenes to one map: overlaps, dates, zones, resuming and the cluster."""

import csv
import os
import re
import signal
import subprocess
import sys
import time

import blobs
import numpy as np
import pyogrio
import pytest
import rasterio.warp
import shapely
from blobs import painted, same_boxes
from helpers import UTM, command, geojson, geotiff, lattice
from rasterio import Affine

from yolo_rs.inference import loading
from yolo_rs.spec import Imagery
from yolo_rs.survey import plan, progress

# Their pitch puts objects across every kind of edge, cut by any share.
BOXES = lattice(15 * 15, side=14, pitch=27, columns=15) + 3
GROUND = painted((410, 410), BOXES)


def part(path, left, top, right, bottom, ground=GROUND, **options):
    return geotiff(
        path, ground[top:bottom, left:right], UTM * Affine.translation(left, top), **options
    )


def layer(path, name="detections"):
    meta, _, wkb, columns = pyogrio.raw.read(path, name)
    return shapely.from_wkb(wkb), dict(zip(meta["fields"], columns, strict=True))


def boxes_in(path):
    left, bottom, right, top = shapely.bounds(layer(path)[0]).T
    return np.c_[np.transpose(~UTM * (left, top)), np.transpose(~UTM * (right, bottom))]


@pytest.fixture
def model(monkeypatch):
    """The stand-in, which `detect` then loads. It knows its resolution."""
    detector = blobs.detector(Imagery(1.0, 0, resolution=0.5))
    monkeypatch.setattr(loading, "load", lambda *_: detector)
    return detector


@pytest.mark.parametrize("overlap", [0, 3, 40, 150])
@pytest.mark.parametrize("seam", [194, 199, 205])
def test_four_scenes_give_the_map_of_one(overlap, seam, model, tmp_path):
    spans = (0, seam + overlap), (seam, 410)
    for i, j in np.ndindex(2, 2):
        part(tmp_path / f"in/{i}{j}.tif", spans[i][0], spans[j][0], spans[i][1], spans[j][1])
    assert command("detect", tmp_path / "in", output=tmp_path / "a.gpkg") == 0
    same_boxes(boxes_in(tmp_path / "a.gpkg"), BOXES, 0.5)
    assert shapely.union_all(layer(tmp_path / "a.gpkg", "footprints")[0]).area == pytest.approx(
        205**2
    )


def test_scenes_of_other_crss_and_resolutions_with_a_collar(model, tmp_path):
    part(tmp_path / "in/a.tif", 0, 0, 250, 410)
    with rasterio.open(part(tmp_path / "east.tif", 160, 0, 410, 410)) as east:
        place, *size = rasterio.warp.calculate_default_transform(
            east.crs, "EPSG:32634", 250, 410, *east.bounds, resolution=0.3
        )
        warped = np.zeros((3, *size[::-1]), np.uint8)
        rasterio.warp.reproject(
            rasterio.band(east, (1, 2, 3)), warped, dst_transform=place, dst_crs="EPSG:32634"
        )
    geotiff(tmp_path / "in/b.tif", np.moveaxis(warped, 0, 2), place, "EPSG:32634", nodata=0)
    assert command("detect", tmp_path / "in", output=tmp_path / "a.gpkg", crs="EPSG:32633") == 0
    same_boxes(boxes_in(tmp_path / "a.gpkg"), BOXES, 3)
    assert layer(tmp_path / "a.gpkg", "footprints")[0][1].area == pytest.approx(125 * 205, rel=0.02)
    for crs, name in (("EPSG:99999", "b.gpkg"), ("utm", "b.gpkg"), ("EPSG:32633", "b.geojson")):
        assert command("detect", tmp_path / "in", output=tmp_path / name, crs=crs) == 2


def test_an_overlap_is_no_second_chance_to_be_found(model, tmp_path):
    """Each scene has a false alarm deep in the other's ground."""
    part(tmp_path / "in/west.tif", 0, 0, 300, 410, painted((410, 410), [[270, 200, 284, 214]]))
    part(tmp_path / "in/east.tif", 100, 0, 410, 410, painted((410, 410), [[110, 200, 124, 214]]))
    assert command("detect", tmp_path / "in", output=tmp_path / "a.gpkg") == 0
    assert not len(boxes_in(tmp_path / "a.gpkg"))


@pytest.mark.parametrize(
    ("names", "dates"),
    [
        (("port_20200131", "port_2021-06-01"), {"2020-01-31", "2021-06-01"}),
        (("2018/port", "2020/port"), {"2018", "2020"}),
        (("tile_0_2000", "tile_0_1000"), None),
    ],
)
def test_dates_are_counted_apart_unless_the_flag_joins_them(names, dates, model, tmp_path, capsys):
    paths, output = (
        [part(tmp_path / f"{n}.tif", 0, 0, 110, 110) for n in names],
        tmp_path / "a.gpkg",
    )
    assert command("detect", *paths, output=output) == 0
    assert len(boxes_in(output)) == (32 if dates else 16)
    assert ("--dates=together" in capsys.readouterr().err) == bool(dates)
    assert {*layer(output)[1].get("date", ())} == (dates or set())
    assert command("detect", *paths, output=output, dates="together") == 0
    assert len(boxes_in(output)) == 16


def test_zones_are_counted_over_the_ground_that_was_seen(model, tmp_path):
    path = part(tmp_path / "a.tif", 0, 0, 200, 200, painted((200, 200), [[20, 20, 40, 40]] * 1))
    areas = [[-100, 0, 100, 200], [100, 0, 200, 200], [900, 0, 999, 99]]
    zones = geojson(tmp_path / "z.geojson", areas, to="EPSG:4326", label=["=half", "empty", "far"])
    assert command("detect", path, output=tmp_path / "a.gpkg", zones=zones) == 0
    counts = layer(tmp_path / "a.gpkg", "counts")[1]
    assert counts["zone_label"][::2].tolist() == ["=half", "empty", "far"]
    assert counts["label"][:2].tolist() == ["red", "=green"]
    np.testing.assert_array_equal(counts["count"], [1, 0, 0, 0, np.nan, np.nan])
    assert counts["per_hectare"][0] == pytest.approx(1 / 0.5, rel=0.002)
    assert command("detect", path, output=tmp_path / "a.geojson", zones=zones) == 0
    rows = [*csv.DictReader((tmp_path / "a.counts.csv").open())]
    assert (rows[0]["zone_label"], rows[0]["count"], rows[-1]["count"]) == ("'=half", "1", "")
    assert command("detect", path, zones=zones) == 2


@pytest.mark.parametrize("options", [{"tiled": True}, {}])
def test_a_survey_goes_on_and_never_mixes_results(options, model, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(plan, "FEWEST_TILES", 4)
    monkeypatch.setattr(progress, "FIRST_LINE", 0)
    ground, output, seen = np.tile(GROUND, (2, 2, 1)), tmp_path / "a.gpkg", model.runner.seen
    path = part(tmp_path / "in/a.tif", 0, 0, 820, 820, ground, **options)
    wanted, tiles = model(path).boxes, len(seen)

    def tiles_searched(status=0):
        seen.clear()
        assert command("detect", tmp_path / "in", output=output) == status
        return len(seen)

    def tiring(self, images, score, run=blobs.BlobRunner.__call__):
        if len(seen) > tiles // 2:
            raise KeyboardInterrupt
        return run(self, images, score)

    with monkeypatch.context() as patch:
        patch.setattr(blobs.BlobRunner, "__call__", tiring)
        tiles_searched(130)
    assert re.search(r"0 of 1 scene, 0\.\d of 0\.2 km², \d+ s left", capsys.readouterr().err)
    assert not output.exists() and 0 < tiles_searched() < 0.7 * tiles
    same_boxes(boxes_in(output), wanted)
    assert tiles_searched() == 0
    geotiff(tmp_path / "in/b.tif", GROUND[:99, :99], UTM * Affine.translation(2000, 0))
    assert tiles_searched() == 1
    part(path, 0, 0, 820, 820, ground[::-1], **options)
    assert tiles_searched() == tiles
    model.spec = blobs.detector(Imagery(1.0, 0, resolution=0.5), {"nms_iou": 0.1}).spec
    assert tiles_searched() == tiles + 1


def test_a_cluster_gives_the_local_map_though_a_worker_dies(tmp_path, real):
    from PIL import Image

    ground = np.tile(np.asarray(Image.open(real("rsod/images/val/aircraft_215.jpg"))), (3, 3, 1))
    part(tmp_path / "in/a.tif", 0, 0, 2700, 2500, ground, tiled=True)
    part(tmp_path / "in/b.tif", 2000, 0, 3000, 900, ground)
    flags = {"scale": 0.8, "overlap": 0.2}
    assert command("detect", tmp_path / "in", output=tmp_path / "here.gpkg", **flags) == 0

    # The workers are to need no TensorFlow, and to get the model from the client.
    code = "import sys; sys.modules['tensorflow'] = None; from dask.__main__ import main; main()"
    file, processes = tmp_path / "scheduler.json", []

    def start(*arguments):
        line = [sys.executable, "-c", code, *arguments, "--host=127.0.0.1", "--no-dashboard"]
        line += [f"--scheduler-file={file}", "--dashboard-address=127.0.0.1:0"]
        processes.append(subprocess.Popen(line, cwd=tmp_path, stderr=subprocess.DEVNULL))

    try:
        start("scheduler", "--port=0")
        for _ in range(2):
            start("worker", "--nthreads=1", "--no-nanny")
        import distributed

        with distributed.Client(scheduler_file=str(file), timeout=120) as client:
            client.wait_for_workers(2, 120)
            line = [sys.executable, "-m", "yolo_rs.detect", f"--cluster={client.scheduler.address}"]
            line += ["--scale=0.8", "--overlap=0.2", "--output=there.gpkg", tmp_path / "in"]
            processes.append(survey := subprocess.Popen(line, cwd=tmp_path))
            while survey.poll() is None and not all(client.processing().values()):
                time.sleep(0.02)
            assert survey.poll() is None, "the blocks did not spread over both workers"
            os.kill(processes[1].pid, signal.SIGKILL)
            assert survey.wait() == 0
    finally:
        for process in processes:
            process.kill()
            process.wait()
    (here, ours), (there, theirs) = layer(tmp_path / "here.gpkg"), layer(tmp_path / "there.gpkg")
    assert len(here) > 50 and shapely.equals_exact(here, there, 0).all()
    assert ours["score"].tolist() == theirs["score"].tolist()
