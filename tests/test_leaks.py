"""Nothing that trained a model is scored as validation, and unlabelled ground is no background."""

import json
import shutil

import numpy as np
import pytest
import shapely
from helpers import (
    TINY,
    UTM,
    command,
    geojson,
    geotiff,
    lattice,
    picture,
    record,
    voc,
    voc_image,
    write,
)
from rasterio import Affine

from yolo_rs.config import DataConfig, load_config
from yolo_rs.datasets import history, load_dataset, splits
from yolo_rs.datasets.record import NORMAL
from yolo_rs.evaluation.scoring import evaluate
from yolo_rs.training.job import train
from yolo_rs.training.job_plan import prepare

SHIP = ("ship", 20, 10, 60, 50)


def names(records):
    return {record.name for record in records}


def stored(folder, split, earlier=None):
    history.write(history.after(split.train, split.val, earlier), folder / "split.json")
    return history.of_model(folder)


def ground(records):
    return shapely.union_all([record.ground for record in records])


def shared_share(a, b):
    return (ground(a) & ground(b)).area / ground(b).area


def targets(records):
    return sum(int((record.kinds == NORMAL).sum()) for record in records)


def scene(path, shade, left=0, side=600, scale=1):
    transform = UTM * Affine.translation(left, 0) * Affine.scale(scale)
    return geotiff(path, np.full((side, side, 3), shade, np.uint8), transform, compress="deflate")


def test_on_growing_data_images_keep_their_sides_through_generations(tmp_path):
    earlier, trained, val = None, set(), set()
    for generation in range(3):
        for i in range(15):
            voc_image(tmp_path / f"data/{'abc'[generation]}{i}.jpg", SHIP)
        split = splits.choose(load_dataset(tmp_path / "data"), DataConfig(seed=generation), earlier)
        assert trained <= names(split.train) and val < names(split.val)
        assert len(split.val) == 3 * (generation + 1)
        earlier, trained, val = (
            stored(tmp_path, split, earlier),
            names(split.train),
            names(split.val),
        )
    voc_image(tmp_path / "data/later.jpg", SHIP)
    (tmp_path / "data" / (gone := min(val))).unlink()
    assert names(splits.for_scoring(load_dataset(tmp_path / "data"), "val", earlier)[0]) == val - {
        gone
    }


def test_a_run_its_export_and_its_child_all_know_what_trained_it(tmp_path, capsys):
    for i in range(12):
        voc_image(tmp_path / f"data/{('train', 'val', 'test')[i % 3]}/{i}.jpg", SHIP)
    settings = TINY | {"data": tmp_path / "data", "steps": 1, "image_size": 32}
    train(workdir=tmp_path / "run", resplit=0.5, **settings)
    trained = json.loads((tmp_path / "run/split.json").read_text())["train"]
    unseen = {side: 4 - sum(name.startswith(side) for name in trained) for side in ("val", "test")}
    assert 0 < unseen["val"] < 4 and 0 < unseen["test"] < 4
    shutil.copytree(tmp_path / "run/export", tmp_path / "handed on")
    for model in (tmp_path / "run", tmp_path / "handed on"):
        assert evaluate(model, tmp_path / "data")["images"] == 6
        scores = evaluate(model, tmp_path / "data", "test")
        assert scores["images"] == unseen["test"] and "less what trained" in scores["title"]
    assert "6 of which trained" in evaluate(model, tmp_path / "data", "all")["title"]
    child = prepare(load_config(**settings, init=tmp_path / "run", workdir=tmp_path / "child"))
    assert len(child.split.val) == unseen["val"] and not names(child.split.val) & {*trained}


def test_copies_and_shared_ground_leave_a_data_sets_own_val(tmp_path):
    for name, left in (("train/a", 0), ("val/overlapping", 300), ("val/apart", -600)):
        scene(tmp_path / f"{name}.tif", 50 + len(name), left)
        write(tmp_path / f"{name}.xml", voc(SHIP, ("ship", 400, 10, 440, 50), size=(600, 600)))
    shutil.copy(voc_image(tmp_path / "train/b.jpg", SHIP), voc_image(tmp_path / "val/c.jpg", SHIP))
    dataset = load_dataset(tmp_path)
    val = splits.choose(dataset, DataConfig()).val
    assert {r.name: len(r.boxes) for r in val} == {"val/apart.tif": 2, "val/overlapping.tif": 1}
    assert [*dataset.notes["leaked"]] == ["val/c.jpg", "val/overlapping.tif"]


@pytest.mark.parametrize("kind", ["dates", "strip"])
def test_shared_ground_lies_on_one_side_and_the_cut_is_near_its_share(kind, tmp_path):
    for i in range(12):
        if kind == "dates":
            scene(tmp_path / f"s{i}.tif", 50 + i, side=600 // (1 + i % 2), scale=1 + i % 2)
        else:
            scene(tmp_path / f"s{i}.tif", 50 + i, left=400 * i)
    columns = 15 if kind == "dates" else 125
    geojson(tmp_path / "labels.geojson", lattice(15 * columns, 8, 40, columns) + 10)
    dataset = load_dataset(tmp_path)
    split = splits.choose(dataset, DataConfig())
    assert shared_share(split.train, split.val) < 1e-3 and "leaked" not in dataset.notes
    assert 0.7 < targets(split.train) / targets(dataset.records) < 0.87
    assert 0.13 < targets(split.val) / targets(dataset.records) < 0.3
    again = splits.choose(dataset, DataConfig(seed=1), stored(tmp_path, split))
    assert names(again.val) == names(split.val) and targets(again.train) == targets(split.train)


def test_a_newer_scene_of_ground_that_trained_the_model_is_not_scored_there(tmp_path):
    for folder, shade in (("old", 50), ("new", 60)):
        scene(tmp_path / folder / "a.tif", shade)
        geojson(tmp_path / folder / "labels.geojson", lattice(225, 8, 40, 15) + 10)
    split = splits.choose(load_dataset(tmp_path / "old"), DataConfig())
    scored, _ = splits.for_scoring(load_dataset(tmp_path / "new"), "val", stored(tmp_path, split))
    assert shared_share(split.train, scored) < 1e-3 and targets(scored) == targets(split.val)


def test_blocks_that_format_version_2_stored_are_still_the_val_split(tmp_path):
    scene(tmp_path / "a.tif", 50)
    geojson(tmp_path / "labels.geojson", lattice(225, 8, 40, 15) + 10)
    dataset = load_dataset(tmp_path)
    digest, block = dataset.records[0].digest, "#10,10,200,200"
    old = {"train": {"a.tif": digest}, "val": {"a.tif" + block: digest + block}}
    known = history.read(write(tmp_path / "split.json", json.dumps(old)))
    split = splits.choose(dataset, DataConfig(), known)
    assert (targets(split.val), targets(split.train)) == (25, 200)
    assert targets(splits.for_scoring(dataset, "val", known)[0]) == 25


def test_names_that_only_look_like_tiles_do_not_unbalance_a_cut():
    flights = [f"DJI_{flight:04}-{frame:04}.jpg" for flight in range(10) for frame in range(6)]
    val = splits.cut([record([[0, 0, 9, 9]], name=n) for n in [*flights, "x.jpg"]], 1, 0.8, 0).val
    assert 12 <= len(val) <= 13 and len({r.name[:8] for r in val} - {"x.jpg"}) == 2


@pytest.mark.parametrize("offset", [(2400, 0), (2400, 2400)])
def test_the_gap_between_two_labelled_districts_is_left_out(offset, tmp_path):
    scene(tmp_path / "a.tif", 50, side=3000)
    district = lattice(100, 20, 50, 10)
    geojson(tmp_path / "labels.geojson", np.vstack([district, district + offset * 2]))
    assert load_dataset(tmp_path).records[0].cutout.outline.area == 2 * 470**2


def test_scattered_labels_keep_the_ground_between_them(tmp_path):
    scene(tmp_path / "a.tif", 50, side=3000)
    corners = np.random.default_rng(0).integers(0, 2980, (40, 2))
    geojson(tmp_path / "labels.geojson", np.hstack([corners, corners + 20]))
    outline = load_dataset(tmp_path).records[0].cutout.outline
    assert outline.area > 0.98 * outline.envelope.area > 0.8 * 3000**2


def test_evaluate_states_what_it_counted(tmp_path, capsys):
    for name in "abc":
        picture(tmp_path / f"set/{name}.jpg")
    write(tmp_path / "set/a.txt", "0 0.2 0.3 0.2 0.4")
    write(tmp_path / "set/classes.txt", "aircraft")
    assert command("evaluate", data=tmp_path / "set", output=tmp_path / "out") == 0
    said = capsys.readouterr().err
    assert "1 target in 3 images" in said and "used as background (2): b.jpg, c.jpg" in said
    assert (
        json.loads((tmp_path / "out/metrics.json").read_text())["notes"]["no_labels"]["count"] == 2
    )
    assert evaluate(data=tmp_path / "set", unlabelled="skip")["images"] == 1
