import json

import numpy as np
import pytest
from helpers import command, detections, lattice, record, voc_image, write
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from yolo_rs.datasets.record import CROWD, DIFFICULT, NORMAL
from yolo_rs.errors import UserError
from yolo_rs.evaluation import partition
from yolo_rs.evaluation.figures import score_detections
from yolo_rs.evaluation.scoring import evaluate

A, B, C, FAR = [0, 0, 100, 100], [200, 0, 300, 100], [400, 0, 500, 100], [700, 700, 800, 800]


def test_measures_worked_out_by_hand():
    # A hit, a second box on the same target, a false alarm, a hit at IoU 0.6, a faint false alarm.
    found = detections([A, A, FAR, [200, 0, 260, 100], FAR], [0.9, 0.8, 0.7, 0.6, 0.1])
    scores = score_detections([record([A, B, C])], [found])
    assert scores["map50"] == pytest.approx((1 + 2 / 4) / 3)
    assert scores["map75"] == pytest.approx(1 / 3)
    expected = {"precision": 2 / 4, "recall": 2 / 3, "f1": 4 / 7, "leak_rate": 1 / 3}
    expected["average_iou"] = 1.6 / 4
    assert {key: scores["at_score"][key] for key in expected} == pytest.approx(expected)
    assert scores["best_f1"] == pytest.approx({"score": 0.35, "f1": 4 / 7})
    assert scores["confusion"] == [[2, 1], [2, 0]]


def test_a_size_ignores_targets_and_false_alarms_of_other_sizes():
    small, stray = [500, 500, 520, 520], [600, 600, 620, 620]
    found = detections([FAR, stray, small, A], [0.9, 0.8, 0.7, 0.6])
    by_size = score_detections([record([A, B, small])], [found])["map50_by_size"]
    assert by_size == {"small": 0.5, "medium": None, "large": 0.25}


def test_difficult_and_crowd_boxes_are_neither_hits_nor_misses():
    truth = record([A, B, C, FAR], kinds=[NORMAL, DIFFICULT, CROWD, DIFFICULT])
    scores = score_detections([truth], [detections([B, [410, 10, 430, 30], A], [0.9, 0.8, 0.7])])
    assert (scores["map50"], scores["confusion"]) == (1, [[1, 0], [0, 0]])
    assert scores["map50_95"] == pytest.approx(1)


def test_a_wrong_class_shows_in_the_confusion_matrix():
    scores = score_detections([record([A])], [detections([A], [0.9], [1], ("a", "b"))])
    assert scores["confusion"] == [[0, 1, 0], [0, 0, 0], [0, 0, 0]] and scores["map50"] == 0


def test_a_class_without_targets_is_left_out():
    scores = score_detections([record([A])], [detections([A, B], [0.9, 0.9], [0, 1], ("a", "b"))])
    assert scores["map50"] == 1 and scores["classes"]["b"]["ap50"] is None


@pytest.mark.parametrize("truth", [[A], []])
def test_no_detections_score_zero(truth, tmp_path):
    score_detections([record(truth)], [detections([], [])], output=tmp_path)
    stored = json.loads((tmp_path / "metrics.json").read_text())
    assert (stored["map50"], stored["map75"], stored["map50_95"]) == (0, 0, 0)


def test_500_targets_all_found():
    scores = score_detections([record(lattice(500))], [detections(lattice(500), [0.9] * 500)])
    assert (scores["map50"], scores["map50_95"]) == pytest.approx((1, 1))


def test_coco_figures_equal_pycocotools():
    random, records, found, truth, results = np.random.default_rng(0), [], [], [], []

    def row(image, box, index):
        width, height = (box[2:] - box[:2]).tolist()
        bbox = [*box[:2].tolist(), width, height]
        return {"image_id": image, "category_id": int(index), "bbox": bbox, "area": width * height}

    for image in range(12):
        boxes, classes = lattice(9, 20 + 10 * image, 150, 3), random.integers(0, 2, 9)
        guesses = np.float32(np.tile(boxes, (2, 1)) + random.normal(0, 3, (18, 4)))
        records.append(record(boxes, classes))
        found.append(detections(guesses, random.random(18), random.integers(0, 2, 18), ("a", "b")))
        truth += [row(image, box, index) for box, index in zip(boxes, classes, strict=True)]
        rows = zip(guesses, found[-1].classes, found[-1].scores.tolist(), strict=True)
        results += [row(image, box, index) | {"score": score} for box, index, score in rows]
    coco = COCO()
    coco.dataset = {
        "images": [{"id": i} for i in range(12)],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [item | {"id": i, "iscrowd": 0} for i, item in enumerate(truth, 1)],
    }
    coco.createIndex()
    reference = COCOeval(coco, coco.loadRes(results), "bbox")
    reference.evaluate(), reference.accumulate(), reference.summarize()
    ours = list(score_detections(records, found)["coco"].values())
    assert ours == pytest.approx([*reference.stats[:6], reference.stats[8]], abs=1e-6)


@pytest.fixture
def two_folders(tmp_path):
    voc_image(tmp_path / "set/CAR/P1.png", ("car", 10, 10, 50, 50))
    voc_image(tmp_path / "set/PLANE/P1.png", ("Air Plane", 100, 10, 150, 50))
    return tmp_path / "set"


def result(image, category, bbox):
    return {"image_id": image, "category_id": category, "bbox": bbox, "score": 0.9}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "found.csv",
            "File;Class;Confidence;x1;y1;x2;y2\nD:\\x\\CAR\\P1.png;CAR;0,9;10;10;50;50\n"
            "PLANE/P1.png;airplane;0,8;0;0;5;5",
        ),
        (
            "found.json",
            [result("CAR/P1", 2, [10, 10, 40, 40]), result("PLANE/P1", 1, [0, 0, 5, 5])],
        ),
    ],
)
def test_another_tools_detections(name, content, two_folders, tmp_path):
    path = write(tmp_path / name, content if isinstance(content, str) else json.dumps(content))
    assert command("evaluate", detections=path, data=two_folders, output=tmp_path / "out") == 0
    classes = json.loads((tmp_path / "out/metrics.json").read_text())["classes"]
    assert (classes["car"]["ap50"], classes["Air Plane"]["ap50"]) == (1, 0)
    assert (tmp_path / "out/misses.jpg").exists() and (tmp_path / "out/false_alarms.jpg").exists()


@pytest.mark.parametrize(
    ("row", "cause"),
    [("P1.png,car", "fits both"), ("P2.png,car", "No image"), ("CAR/P1.png,1", "class numbers")],
)
def test_unclear_detections_are_refused(row, cause, two_folders, tmp_path):
    path = write(tmp_path / "a.csv", f"image,label,score,xmin,ymin,xmax,ymax\n{row},0.9,1,2,30,40")
    with pytest.raises(UserError, match=cause):
        evaluate(data=two_folders, detections=path)


def test_a_crowded_scene_scores_the_same_in_cells(monkeypatch):
    random, truth = np.random.default_rng(0), lattice(600, pitch=14)
    guesses = np.repeat(truth, 2, axis=0) + random.normal(0, 1.2, (1200, 4))
    kinds = random.integers(0, 2, 600)
    found = detections(
        guesses, random.random(1200), kinds.repeat(2) ^ (random.random(1200) < 0.1), "ab"
    )
    arguments = [record(truth, kinds)], [found]
    whole = score_detections(*arguments)
    monkeypatch.setattr(partition, "MAX_PAIRS", 5000)
    assert len(partition.cut(*arguments)[0]) > 10 and score_detections(*arguments) == whole
