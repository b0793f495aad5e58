"""One bad input costs only itself, and is named."""

import json
import multiprocessing
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyogrio
import pytest
import shapely
from blobs import painted
from helpers import geotiff, picture, voc, voc_image, write
from rasterio import Affine

import yolo_rs
from yolo_rs import runs
from yolo_rs.datasets import load_dataset
from yolo_rs.errors import BadFile, UserError
from yolo_rs.evaluation.scoring import evaluate
from yolo_rs.imagery import photos

RED = painted((100, 100), [[5, 5, 20, 20]])
NOISE = np.random.default_rng(0).integers(0, 255, (512, 512, 3), np.uint8)
STORED = Path(__file__).parent / "stored"


def with_hole(path, start=0.5, end=0.51):
    content = bytearray(path.read_bytes())
    hole = slice(int(start * len(content)), int(end * len(content)))
    content[hole] = bytes(len(content[hole]))
    return write(path, content)


def test_every_image_is_searched_or_named(detect, tmp_path, capsys, monkeypatch):
    geotiff(tmp_path / "card/a.tif", RED)
    geotiff(tmp_path / "in/b.tif", RED).rename(tmp_path / os.fsdecode(b"in/b\xe9.tif"))
    picture(tmp_path / "in/c.jfif", format="JPEG")
    picture(tmp_path / "in/locked/d.jpg")
    write(tmp_path / "in/e.heic", "not read")
    (tmp_path / "in/link").symlink_to("../card")
    (tmp_path / "in/loop").symlink_to(".")

    def scandir(path, real=os.scandir):
        if str(path).endswith("locked"):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    monkeypatch.setattr(os, "scandir", scandir)
    assert detect(tmp_path / "in", output=tmp_path / "found.json") == 1
    searched = json.loads((tmp_path / "found.json").read_text())["images"]
    assert [Path(image["file_name"]).name[0] for image in searched] == ["b", "c", "a"]
    said = capsys.readouterr().err
    assert "locked cannot be read" in said and "e.heic cannot be read" in said


def test_a_map_gets_every_scene_that_can_be_placed(detect, tmp_path, capsys):
    geotiff(tmp_path / "in/berlin.tif", RED)
    geotiff(tmp_path / "in/singapore.tif", RED, Affine(0.5, 0, 387e3, 0, -0.5, 15e4), "EPSG:32648")
    picture(tmp_path / "in/photo.jpg")
    assert detect(tmp_path / "in", output=tmp_path / "a.gpkg") == 1
    assert "photo.jpg cannot be read: it has no georeference" in capsys.readouterr().err
    centres = shapely.centroid(shapely.from_wkb(pyogrio.raw.read(tmp_path / "a.gpkg")[2]))
    np.testing.assert_allclose(
        shapely.get_coordinates(centres), [[15, 54.15], [103.98, 1.36]], atol=0.01
    )


@pytest.mark.parametrize(
    "save",
    [
        lambda folder: picture(folder / "bad.jpg", (512, 512)),
        lambda folder: picture(folder / "bad.png", (512, 512)),
        lambda folder: geotiff(folder / "bad.tif", NOISE, compress="jpeg", tiled=True),
        lambda folder: geotiff(folder / "bad.tif", NOISE // 8, compress="deflate", tiled=True),
    ],
)
def test_a_hole_in_an_image_is_noticed(save, detect, tmp_path):
    path = with_hole(save(tmp_path), 0.4, 0.6)
    write(tmp_path / "bad.xml", voc(("ship", 1, 1, 9, 9)))
    voc_image(tmp_path / "good.jpg", ("ship", 1, 1, 9, 9))
    assert [note.split()[0] for note in load_dataset(tmp_path).notes["unreadable"]] == [path.name]
    assert detect(tmp_path) == 1


@pytest.mark.parametrize("ending", [b"", bytes(300) + b"\xff\xd9", b"\xff\xd9 a maker's notes"])
def test_a_jpeg_that_holds_every_pixel_is_read(ending, tmp_path):
    path = picture(tmp_path / "a.jpg")
    quirky = write(tmp_path / "b.jpg", path.read_bytes()[:-2] + ending)
    np.testing.assert_array_equal(photos.read(quirky), photos.read(path))


@pytest.mark.parametrize("name", ["best.safetensors", "export/1/saved_model.pb"])
def test_one_wrong_byte_in_a_model_is_noticed(name, fitted, tmp_path):
    path = shutil.copytree(fitted, tmp_path / "run") / name
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    write(path, content)
    with pytest.raises(UserError, match="is damaged .its checksum"):
        yolo_rs.load(path.parent)


@pytest.mark.parametrize("model", [".", "export/1", "litert/1"])
@pytest.mark.parametrize(
    "edit", [lambda j: j["classes"].pop(), lambda j: j["imagery"].update(whole_up_to=None)]
)
def test_a_description_that_does_not_fit_its_model_is_refused(model, edit, tmp_path):
    folder = shutil.copytree(STORED / "2", tmp_path / "run") / model
    path = folder / (runs.RUN_FILE if model == "." else runs.EXPORT_FILE)
    edit(described := json.loads(path.read_text()))
    write(path, json.dumps(described))
    with pytest.raises(UserError, match="is damaged|does not fit"):
        yolo_rs.load(folder)


def test_old_weights_without_a_checksum_are_still_looked_at(tmp_path):
    with_hole(shutil.copytree(STORED / "2", tmp_path / "run") / "best.safetensors", 0.9, 1)
    with pytest.raises(UserError, match="all zeros"):
        yolo_rs.load(tmp_path / "run")


def test_errors_can_be_pickled():
    again = pickle.loads(pickle.dumps(BadFile(Path("a.jpg"), "it is empty")))
    assert (str(again), again.reason) == ("a.jpg cannot be read: it is empty.", "it is empty")


def test_threads_share_a_detector_or_load_their_own(shapes):
    model, paths, stderr = STORED / "2/litert", sorted((shapes / "images").iterdir()), os.fstat(2)
    shared = yolo_rs.load(model)
    wanted = [found.boxes.tolist() for found in shared(paths)]
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(
            lambda i: (shared if i % 2 else yolo_rs.load(model))(paths), range(12)
        ):
            assert [each.boxes.tolist() for each in found] == wanted
    assert os.path.samestat(os.fstat(2), stderr)


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("model", ["2/litert", "2"])
def test_after_a_fork_litert_works_and_tensorflow_says_why_not(model, shapes):
    detector, paths = yolo_rs.load(STORED / model), sorted((shapes / "images").iterdir())
    wanted = [len(found) for found in detector(paths)] + [len(detector(paths[0]))]
    context = multiprocessing.get_context("fork")
    answers = context.Queue()

    def child():
        try:
            answers.put([len(found) for found in detector(paths)] + [len(detector(paths[0]))])
        except UserError as error:
            answers.put(error)

    (process := context.Process(target=child)).start()
    try:
        answer = answers.get(timeout=60)
    finally:
        process.kill()
    assert answer == wanted if "litert" in model else "get_context('spawn')" in str(answer)


def test_evaluate_names_an_image_that_the_model_cannot_take_and_scores_the_rest(tmp_path):
    voc_image(tmp_path / "a.jpg", ("aircraft", 1, 1, 9, 9))
    geotiff(tmp_path / "b.tif", np.dstack([NOISE, NOISE]))
    write(tmp_path / "b.xml", voc(("aircraft", 1, 1, 9, 9), size=(512, 512)))
    scores = evaluate(data=tmp_path)
    assert scores["images"] == 1 and "b.tif (it has 6 bands" in str(scores["notes"]["unreadable"])
