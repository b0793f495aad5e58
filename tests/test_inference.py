import csv
import json
import shutil

import blobs
import numpy as np
import pytest
from helpers import SHAPE_CLASSES, command, lattice, picture, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from pycocotools.coco import COCO

import yolo_rs
from yolo_rs.evaluation.scoring import evaluate
from yolo_rs.geometry import nms
from yolo_rs.geometry.upright import iou
from yolo_rs.imagery import photos
from yolo_rs.inference import batch


@pytest.fixture(scope="module")
def detector(fitted):
    return yolo_rs.load(fitted)


@given(st.integers(0, 10**6))
def test_nms_is_the_papers_algorithm_2(seed):
    random = np.random.default_rng(seed)
    corners = random.uniform(0, 30, (40, 2))
    boxes = np.float32(np.hstack([corners, corners + random.uniform(10, 30, (40, 2))]))
    scores, expected = random.random((40, 2), np.float32), []
    for index in range(2):
        left = [i for i in np.argsort(-scores[:, index]) if scores[i, index] > 0.3]
        while left:
            best = left.pop(0)
            expected.append((scores[best, index], index))
            left = [i for i in left if iou(boxes[[best]], boxes[[i]])[0, 0] <= 0.6]
    _, kept, classes = nms.select(boxes, scores, 0.3, 0.6)
    assert list(zip(kept, classes, strict=True)) == sorted(expected, reverse=True)


@pytest.mark.parametrize("threshold", [0, 0.3, 0.6])
def test_nms_of_many_boxes_is_the_same_algorithm(threshold, monkeypatch):
    random = np.random.default_rng(0)
    corners = random.uniform(0, 400, (3000, 2))
    boxes = np.float32(np.hstack([corners, corners + np.exp(random.uniform(2, 4.5, (3000, 2)))]))
    scores = np.float32(random.permutation(3000)[:, None] + 1) / 3000
    in_parts = nms.select(boxes, scores, 0, threshold)[0]
    monkeypatch.setattr(nms, "_AT_ONCE", 3000)
    np.testing.assert_array_equal(in_parts, nms.select(boxes, scores, 0, threshold)[0])


def test_nms_has_no_cap():
    assert len(nms.select(lattice(3000), np.full((3000, 1), 0.9, np.float32), 0.25, 0.6)[0]) == 3000


def test_each_image_of_a_batch_equals_its_result_alone(detector, shapes):
    images = [shapes / "images/0.png", np.full((50, 300, 3), 45, np.uint8)]
    images.append(photos.read(shapes / "images/1.png"))
    together = detector(images)
    assert [len(found) for found in together] == [2, 0, 2]
    assert sorted(together[0].labels) == sorted(SHAPE_CLASSES) and together[1].boxes.shape == (0, 4)
    for image, found in zip(images, together, strict=True):
        np.testing.assert_allclose(detector(image).boxes, found.boxes, atol=1e-3)


def test_detections_refer_to_the_upright_image(detector, shapes, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    upright = photos.read(shapes / "images/0.png")
    Image.fromarray(np.rot90(upright)).save(
        tmp_path / "a.jpg", exif=exif, quality=100, subsampling=0
    )
    turned, plain = (np.sort(detector(x).boxes, axis=0) for x in (tmp_path / "a.jpg", upright))
    np.testing.assert_allclose(turned, plain, atol=1)


def test_a_float_array_is_refused(detector):
    with pytest.raises(yolo_rs.UserError, match="uint8 RGB"):
        detector(np.zeros((9, 9, 3)))


def test_detect_finishes_past_a_bad_file_and_keeps_like_names_apart(
    fitted, shapes, tmp_path, capsys
):
    for i, name in enumerate(["CAR/P1.png", "PLANE/P1.png"]):
        write(tmp_path / "in" / name, (shapes / f"images/{i}.png").read_bytes())
    write(tmp_path / "in/CAR/P0.png", b"")
    settings = {"model": fitted, "output": tmp_path / "a.csv", "draw": tmp_path / "drawn"}
    assert command("detect", tmp_path / "in", **settings) == 1
    assert "P0.png cannot be read" in capsys.readouterr().err
    header, *rows = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    assert header == ["image", "label", "score", "xmin", "ymin", "xmax", "ymax"]
    assert {row[0] for row in rows} == {f"{tmp_path}/in/{name}/P1.png" for name in ("CAR", "PLANE")}
    assert {row[1] for row in rows} == {"'=1+1", SHAPE_CLASSES[1]}
    for name in ("CAR/P1.png", "PLANE/P1.png"):
        assert (photos.read(tmp_path / "drawn" / name) != photos.read(tmp_path / "in" / name)).any()


def test_draw_never_overwrites_an_input(fitted, shapes, capsys):
    assert command("detect", shapes / "images", model=fitted, draw=shapes / "images") == 2
    assert "would overwrite" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["found.csv", "found.json"])
def test_written_detections_score_as_the_model_does(name, fitted, shapes, tmp_path):
    assert command("detect", shapes, model=fitted, output=tmp_path / name, score=0.005) == 0
    ours = json.loads((fitted / "report/metrics.json").read_text())
    assert evaluate(data=shapes, detections=tmp_path / name)["map50_95"] == pytest.approx(
        ours["map50_95"], abs=0.005
    )
    if name.endswith("json"):
        assert len(COCO(tmp_path / name).getImgIds()) == 8


def test_a_moved_run_is_scored_on_other_data_by_class_name(fitted, shapes, tmp_path):
    run, data = (
        shutil.copytree(fitted, tmp_path / "moved"),
        shutil.copytree(shapes, tmp_path / "other"),
    )
    write(data / "data.yaml", "names: [unknown, '<B> $\\X$']")
    classes = evaluate(run, data)["classes"]
    assert classes["=1+1"]["ap50"] is None and classes[SHAPE_CLASSES[1]]["ap50"] > 0.95


def test_a_newer_format_is_refused_by_name(fitted, tmp_path):
    stored = json.loads((fitted / "run.json").read_text()) | {"format_version": 99}
    write(tmp_path / "run.json", json.dumps(stored))
    with pytest.raises(yolo_rs.UserError, match="format version 99"):
        yolo_rs.load(tmp_path)


def test_an_image_that_cannot_be_read_again_for_drawing_is_reported(tmp_path, capsys):
    path = str(picture(tmp_path / "a.jpg"))
    found, tally = blobs.detector()(path), batch.Tally(1, {path: tmp_path / "drawn.jpg"})
    (tmp_path / "a.jpg").write_bytes(b"")
    tally.add(path, found)
    assert tally.finish() == 1 and not (tmp_path / "drawn.jpg").exists()
    assert "a.jpg" in capsys.readouterr().err
