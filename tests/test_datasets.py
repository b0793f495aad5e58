"""Repairs, splits, anchors, and what `check` says of them."""

import json
import shutil

import numpy as np
import pytest
from helpers import command, counts, listed, picture, record, voc, voc_image, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from yolo_rs.config import DataConfig, load_config
from yolo_rs.datasets import demo, kmeans, load_dataset, splits
from yolo_rs.errors import UserError

SHIP = ("ship", 20, 10, 60, 50)


def test_each_repair_is_made_and_counted_with_its_file(tmp_path):
    over, swapped, flat = ("ship", -5, 10, 250, 50), ("ship", 9, 8, 2, 1), ("ship", 5, 5, 5, 9)
    voc_image(tmp_path / "a.jpg", over, swapped, flat, ("ship", 300, 0, 320, 9), SHIP, SHIP)
    dataset = load_dataset(tmp_path)
    assert listed(dataset) == {"a.jpg": [("ship", 0, 10, 200, 50), ("ship", 2, 1, 9, 8), SHIP]}
    assert counts(dataset) == {"clipped": 1, "reordered": 1, "no_area": 2, "repeated": 1}
    assert all(list(files) == ["a.xml"] for files in dataset.notes.values())


def test_spellings_of_a_class_are_one(tmp_path):
    for i, name in enumerate(["Storage-Tank", "storage\xa0tank", "storagetank", "storage\xa0tank"]):
        voc_image(tmp_path / f"{i}.jpg", (name, 1, 2, 30, 40))
    assert load_dataset(tmp_path).classes == ("storage tank",)


def test_background_missing_and_unreadable_images_are_counted(tmp_path):
    voc_image(tmp_path / "good.jpg", SHIP)
    voc_image(tmp_path / "empty.jpg")
    picture(tmp_path / "bare.jpg")
    picture(tmp_path / "to_label/new.jpg")
    write(tmp_path / "gone.xml", voc(SHIP))
    write(cut := voc_image(tmp_path / "cut.jpg", SHIP), cut.read_bytes()[:2000])
    dataset = load_dataset(tmp_path)
    assert listed(dataset) == {"good.jpg": [SHIP], "empty.jpg": []}
    kinds = ["empty_labels", "missing_image", "unreadable"]
    assert counts(dataset) == dict.fromkeys(kinds, 1) | {"not_labelled": 2}
    told = load_dataset(DataConfig(data=str(tmp_path), unlabelled="background"))
    assert listed(told) == listed(dataset) | {"bare.jpg": []}


def test_labels_refer_to_the_upright_image(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(tmp_path / "a.jpg", (200, 100), exif=exif)
    write(tmp_path / "a.txt", "0 0.5 0.75 1 0.5")
    assert listed(load_dataset(tmp_path)) == {"a.jpg": [("0", 0, 100, 100, 200)]}


def test_chosen_classes_keep_their_images(tmp_path):
    voc_image(tmp_path / "a.jpg", SHIP, ("car", 1, 2, 30, 40))
    voc_image(tmp_path / "b.jpg", ("car", 1, 2, 30, 40))
    assert listed(load_dataset(DataConfig(data=str(tmp_path), classes=("Ship",)))) == {
        "a.jpg": [SHIP]
    }
    with pytest.raises(UserError, match="Did you mean ship"):
        load_dataset(DataConfig(data=str(tmp_path), classes=("ships",)))


def one_box(name, index=0, digest=None):
    return record([[0, 0, 9, 9]], [index], name=name, digest=digest)


def test_a_cut_is_seeded_and_stratified():
    records = [one_box(f"{i}.jpg", (i >= 90) + (i >= 110)) for i in range(115)]
    split = splits.cut(records, 3, 0.6, seed=1)
    assert np.bincount([r.classes[0] for r in split.train]).tolist() == [54, 12, 3]
    assert splits.cut(records[::-1], 3, 0.6, seed=1) == split != splits.cut(records, 3, 0.6, seed=2)


@given(st.lists(st.integers(0, 9), min_size=2).filter(lambda d: len({*d}) > 1), st.integers(0, 99))
def test_identical_images_stay_on_one_side(digests, seed):
    records = [one_box(f"{i}.jpg", i % 3, f"digest{d}") for i, d in enumerate(digests)]
    train, val, _ = splits.cut(records, 3, 0.8, seed)
    assert train and val and len(train) + len(val) == len(records)
    assert not {r.digest for r in train} & {r.digest for r in val}


@pytest.mark.parametrize(
    "form", ["P{}__1__{}___0.png", "site_{}_{}_512.png", "s{}_tile{}.jpg", "s{}_jpg.rf.ab{}.jpg"]
)
def test_tiles_of_a_scene_stay_on_one_side(form):
    records = [one_box(form.format(scene, 512 * tile)) for scene in range(5) for tile in range(6)]
    val = splits.cut(records, 1, 0.8, seed=0).val
    assert len(val) == 6 and len({records.index(r) // 6 for r in val}) == 1


def test_check_reports_counts_sizes_and_a_leak(tmp_path, capsys):
    # Of 20,000 pixels, 0.12% is 24 and 0.5% is 100.
    voc_image(tmp_path / "set/train/a.jpg", SHIP, ("ship", 0, 0, 1, 20), ("&lt;b&gt;", 0, 0, 9, 9))
    shutil.copytree(tmp_path / "set/train", tmp_path / "set/val")
    before = sorted((tmp_path / "set").rglob("*"))
    assert command("check", data=tmp_path / "set", output=tmp_path / "out") == 0
    found = json.loads((tmp_path / "out/summary.json").read_text())
    assert (found["images"], found["boxes"], found["classes"]) == (2, 6, {"<b>": 2, "ship": 4})
    train = found["splits"]["train"]["classes"]
    assert train["ship"] == {"images": 1, "boxes": 2, "small": 1, "medium": 0, "large": 1}
    assert (train["<b>"]["medium"], found["at_input"]["too_small"]) == (1, 2)
    assert found["notes"]["trained_on"]["files"] == {"all with targets": 1}
    assert "their ground trained the model" in capsys.readouterr().out
    assert "<b>" not in (tmp_path / "out/report.html").read_text(encoding="utf-8")
    assert {"samples.jpg", "sizes.png", "classes.png"} < {
        p.name for p in (tmp_path / "out").iterdir()
    }
    assert sorted((tmp_path / "set").rglob("*")) == before


def test_kmeans_finds_the_means_of_clusters():
    sizes = np.float32([[9, 10], [11, 10], [10, 10], [40, 78], [40, 82], [200, 90], [220, 110]])
    assert kmeans.cluster(sizes, 3).tolist() == [[10, 10], [40, 80], [210, 100]]


def test_kmeans_with_fewer_shapes_than_anchors():
    anchors = kmeans.cluster(np.float32([[20, 30]] * 5), 12).tolist()
    assert [20, 30] in anchors and len({*map(tuple, anchors)}) == 12


def test_anchors_prints_a_line_for_a_preset(tmp_path, capsys):
    data = demo.write(tmp_path / "scenes", {"train": 6, "val": 2})
    assert command("anchors", data=data, output=tmp_path / "out") == 0
    line = capsys.readouterr().out
    config = load_config(write(tmp_path / "mine.flags", "--flagfile=rsod_dense\n" + line))
    stored = json.loads((tmp_path / "out/anchors.json").read_text())
    assert [list(pair) for pair in config.head.anchors] == stored["anchors"]
    assert stored["average_iou_by_k"]["1"] < stored["average_iou_by_k"]["12"]
    assert command("anchors", data=data) == 0 and capsys.readouterr().out == line
