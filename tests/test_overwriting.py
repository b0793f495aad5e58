"""No command destroys what it did not write, or what someone has changed since."""

import os
import resource
import shutil
import signal
import sqlite3
import subprocess
import sys

import blobs
import pyogrio
import pytest
from blobs import painted
from helpers import TINY, command, contents, geotiff, picture, voc_image, write

from yolo_rs import files, receipts
from yolo_rs.errors import UserError
from yolo_rs.training.job import train


@pytest.fixture
def scene(tmp_path):
    return geotiff(tmp_path / "in/a.tif", painted((200, 200), [[5, 5, 20, 20], [50, 50, 90, 90]]))


@pytest.mark.parametrize("name", ["found.csv", "found.json", "found.geojson", "found.gpkg"])
def test_only_untouched_results_are_replaced(name, detect, scene, tmp_path, capsys):
    output = tmp_path / "out" / name
    assert detect(scene, output=output) == detect(scene, output=output) == 0
    moved = shutil.move(tmp_path / "out", tmp_path / "moved") / name
    assert detect(scene, output=moved) == 0
    edited = write(moved, moved.read_bytes().replace(b"red", b"car")).read_bytes()
    assert detect(scene, output=moved) == 2 and moved.read_bytes() == edited
    assert "has been changed" in capsys.readouterr().err
    assert detect(scene, output=write(output, "labels")) == 2 and output.read_text() == "labels"


def test_a_map_that_a_gis_has_open_stays(detect, scene, tmp_path, capsys):
    assert detect(scene, output=tmp_path / "a.gpkg") == 0
    gis = sqlite3.connect(tmp_path / "a.gpkg")
    gis.execute("pragma journal_mode=wal")
    gis.execute("select * from detections").fetchall()
    assert detect(scene, output=tmp_path / "a.gpkg") == 2 and "open in" in capsys.readouterr().err
    gis.close()
    assert detect(scene, output=tmp_path / "a.gpkg") == 0


def test_an_edit_during_the_work_and_the_result_are_both_kept(detect, scene, tmp_path, monkeypatch):
    output, honest = tmp_path / "found.csv", blobs.BlobRunner.__call__
    assert detect(scene, output=output) == 0
    result = output.read_text()
    monkeypatch.setattr(
        blobs.BlobRunner, "__call__", lambda *a: write(output, "mine") and honest(*a)
    )
    assert detect(scene, output=output, score=0.01) == 2
    assert (output.read_text(), (tmp_path / "found.1.csv").read_text()) == ("mine", result)


def test_drawings_replace_no_photograph_and_are_no_input(detect, tmp_path, capsys):
    picture(tmp_path / "a.jpg")
    assert (
        detect(tmp_path, draw=tmp_path / "drawn") == detect(tmp_path, draw=tmp_path / "drawn") == 0
    )
    assert capsys.readouterr().err.count("in 1 image.") == 2
    picture(tmp_path / "day2/a.jpg")
    before = contents(tmp_path)
    assert detect(tmp_path / "a.jpg", draw=tmp_path / "day2") == 2 and contents(tmp_path) == before


@pytest.mark.parametrize(
    ("name", "theirs"),
    [("check", "summary.json"), ("anchors", "report.html"), ("evaluate", "f1.png")],
)
def test_a_report_replaces_only_itself(name, theirs, tmp_path):
    voc_image(tmp_path / "set/a.jpg", ("aircraft", 20, 10, 60, 50))
    settings = {"data": tmp_path / "set", "output": tmp_path / "out"}
    assert command(name, **settings) == command(name, **settings) == 0
    write(tmp_path / "out" / theirs, "mine")
    before = contents(tmp_path)
    assert command(name, **settings) == 2 and contents(tmp_path) == before


@pytest.mark.parametrize("theirs", ["run.json", "tensorboard/events.out.tfevents.1"])
def test_training_takes_over_no_other_programs_folder(theirs, shapes, tmp_path):
    write(tmp_path / theirs, "{}")
    with pytest.raises(UserError, match="is in the way"):
        train(data=shapes, workdir=tmp_path, **TINY)


@pytest.mark.parametrize("name", ["a.geojson", "a.gpkg", "a.csv"])
def test_a_result_that_does_not_fit_leaves_the_earlier_one(name, detect, scene, tmp_path):
    assert detect(scene, output=tmp_path / name) == 0
    before, limits = contents(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    sys.stderr, stderr = open(os.devnull, "w"), sys.stderr  # noqa: SIM115  (pytest's is a file too)
    resource.setrlimit(resource.RLIMIT_FSIZE, (len(before[tmp_path / name]) - 9, limits[1]))
    try:
        status = detect(scene, output=tmp_path / name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        sys.stderr = stderr
    assert status == 2 and contents(tmp_path) == before


def test_sigterm_and_a_kill_leave_no_litter(detect, scene, tmp_path, monkeypatch):
    code = "import os, sys, pathlib; from yolo_rs import receipts\n"
    code += "with receipts.writing(pathlib.Path(sys.argv[1])): os._exit(0)"
    subprocess.run([sys.executable, "-c", code, tmp_path / "out/a.csv"], check=True)
    with files.scratch_beside(tmp_path / "out/b.csv") as living:
        assert not list(living.parent.iterdir())
    monkeypatch.setattr(
        blobs.BlobRunner, "__call__", lambda *_: signal.raise_signal(signal.SIGTERM)
    )
    assert detect(scene, output=tmp_path / "out/a.csv") == 130
    assert [path.name for path in (tmp_path / "out").iterdir()] == [receipts.FOLDER]


@pytest.mark.parametrize("name", ["!projects/found.gpkg", "found;v2.geojson"])
def test_any_path_serves_for_a_map(name, detect, scene, tmp_path):
    assert detect(scene, output=tmp_path / name) == 0 and receipts.is_untouched(tmp_path / name)
    assert pyogrio.read_info((tmp_path / name).read_bytes(), 0)["features"] == 2
    assert detect(scene, aoi=tmp_path / name) == 0
