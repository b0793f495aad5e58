"""The manual: its commands run, and its flags and links exist."""

import dataclasses
import importlib
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyogrio
import shapely
import tensorflow as tf
from helpers import UTM, command, geojson, geotiff, picture, voc_image, write
from rasterio import Affine
from stand_in import serving

from yolo_rs.__main__ import COMMANDS
from yolo_rs.config import Config
from yolo_rs.datasets import demo
from yolo_rs.networks import build_network
from yolo_rs.training import job

ROOT = Path(__file__).parent.parent
# The pages go on from the tutorial, and that on improving a model from all the others.
PAGES = [
    ROOT / "README.md",
    *sorted(ROOT.glob("docs/*.md"), key=lambda p: (p.stem != "tutorial", p.stem == "improving", p)),
]
# Every training is cut down to this. Other tests show that the real networks learn.
BRIEF = {"network": "yolov3_tiny", "width": 0.03, "anchors": "8x8,16x16", "steps": 1}
BRIEF |= {"minutes": None, "image_size": 64, "object_size": 0, "precision": "float32"}
BRIEF |= {"litert": False, "overridden": {"network": ""}}
BRIEF |= dict.fromkeys(("dense1", "dense2", "fourth_scale", "residual_heads"), False)
SERVER = "http://localhost:8501/v1/models/port"


def blocks(language):
    text = "".join(page.read_text(encoding="utf-8") for page in PAGES)
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def shell_lines():
    """Each command once, without what installs and tests: `.ci/run` does those."""
    parts = (part for block in blocks("sh") for part in re.split(r"\n|&&", block))
    lines = (shlex.split(part.replace(".venv/bin/", ""), comments=True) for part in parts)
    lines = (line for line in lines if line and not {"venv", "pip", "pytest"} & {*line})
    return dict.fromkeys(map(tuple, lines))


def lay_out_the_readers_files(folder, shapes):
    picture(folder / "airport.jpg")
    picture(folder / "new_images/a.jpg")
    for i in range(6):
        voc_image(folder / f"my_images/{i}.jpg", ("ship", 10, 10, 60 + i, 50))
    ground = np.random.default_rng(0).integers(1, 255, (300, 300, 3), np.uint8)
    shutil.copy(geotiff(folder / "my_scenes/a.tif", ground), folder / "scene.tif")
    corners = [(x, y) for x in range(10, 280, 50) for y in range(10, 280, 50)]
    geojson(folder / "my_scenes/labels.geojson", [(x, y, x + 24, y + 24) for x, y in corners])
    geojson(folder / "districts.geojson", [(0, 0, 150, 300)])
    geotiff(folder / "new_scenes/b.tif", ground[::-1], UTM * Affine.translation(900, 0))
    shutil.copytree(shapes, folder / "data/rsod")
    write(folder / "obj.names", "ship\n")
    header = np.int32([0, 2, 0, 0, 0]).tobytes()
    write(
        folder / "mine.weights", header + bytes(4 * build_network("yolov3_tiny", 1).count_params())
    )


def correct_the_map(path):
    """In place of the reader's work in QGIS."""
    drawn = shapely.to_wkb([shapely.box(500_460, 5_999_950, 500_472, 5_999_962)])
    options = {"layer": "detections", "geometry_type": "Polygon", "crs": "EPSG:32633"}
    pyogrio.raw.write(path, drawn, [np.array(["object"], object)], ["label"], **options)


def test_the_commands_and_examples_run(shapes, tmp_path, monkeypatch):
    def briefly(config, started, whole=job.run_training):
        return whole(dataclasses.replace(config, **BRIEF), started)

    monkeypatch.setattr(job, "run_training", briefly)
    for split in demo.SPLITS:
        monkeypatch.setitem(demo.SPLITS, split, 8)
    monkeypatch.delenv("YOLO_RS_DATA", raising=False)
    monkeypatch.chdir(tmp_path)
    lay_out_the_readers_files(tmp_path, shapes)
    ran = set()
    for line in shell_lines():
        if line[0] == "tensorboard":
            inspect = [sys.executable, "-m", "tensorboard.main", *line[1:], "--inspect"]
            assert "loss/total" in subprocess.check_output(inspect, text=True)
            continue
        ran.add(name := line[2].removeprefix("yolo_rs."))
        if f"--model={SERVER}" in line:
            with serving(tf.saved_model.load("served/port/1").signatures) as address:
                assert command(name, *(word.replace(SERVER, address) for word in line[3:])) == 0
        else:
            assert command(name, *line[3:]) == 0, line
        if "--output=new.gpkg" in line:
            correct_the_map("new.gpkg")
    assert ran == {*COMMANDS}
    for example in blocks("python"):
        exec(example, {})


def test_the_flags_exist():
    modules = [importlib.import_module(f"yolo_rs.{name}") for name in COMMANDS]
    known = {f.name for m in modules for f in dataclasses.fields(getattr(m, "Flags", Config))}
    for script in ROOT.glob("scripts/**/*.py"):
        known |= {*re.findall(r"(\w+): .* = option\(", script.read_text(encoding="utf-8"))}
    for page in (*PAGES, ROOT / "CHANGELOG.md"):
        named = {*re.findall(r"[\s`]--(\w+)", page.read_text(encoding="utf-8"))}
        assert named - known <= {"help", "flagfile", "logdir", "host", "nworkers"}, page


def test_the_links_lead_somewhere():
    for page in PAGES:
        for file, anchor in re.findall(r"\]\(([\w./]*)#?([\w-]*)\)", page.read_text("utf-8")):
            target = page.parent / file if file else page
            assert target.exists(), (page, file)
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                slugs = {re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings}
                assert anchor in slugs, (page, anchor)
