"""Points, and the thresholds at which a model counts right."""

import dataclasses
import itertools
import json

import blobs
import cv2
import numpy as np
import pytest
import tensorflow as tf
from helpers import UTM, command, counts, detections, geotiff, picture, record, write
from hypothesis import given
from hypothesis import strategies as st

import yolo_rs
from yolo_rs.config import DataConfig, Radius
from yolo_rs.datasets import load_dataset
from yolo_rs.errors import UserError
from yolo_rs.evaluation import metrics, points
from yolo_rs.evaluation.scoring import evaluate
from yolo_rs.geometry import centres
from yolo_rs.training.job import train

SPOTS = [(20, 20), (32, 20), (199, 60)]


def features(path, spots):
    shapes = [{"type": "Point", "coordinates": UTM * tuple(spot)} for spot in spots]
    listed = [{"type": "Feature", "geometry": shape, "properties": {}} for shape in shapes]
    crs = {"type": "name", "properties": {"name": "EPSG:32633"}}
    return write(path, json.dumps({"type": "FeatureCollection", "crs": crs, "features": listed}))


@pytest.mark.parametrize("form", ["named", "own", "ground", "features", "cvat"])
def test_points_are_read_in_every_form(form, tmp_path):
    geotiff(tmp_path / "a.tif", np.full((100, 200, 3), 99, np.uint8))
    if form == "named":
        write(tmp_path / "l.csv", "image;X;Y\n" + "".join(f"a.tif;{x};{y}\n" for x, y in SPOTS))
    elif form == "own":
        write(tmp_path / "a.csv", "x,y,height\n" + "".join(f"{x},{y},7\n" for x, y in SPOTS))
    elif form == "ground":
        write(tmp_path / "l.csv", "x,y\n" + "".join("{},{}\n".format(*UTM * s) for s in SPOTS))
    elif form == "features":
        features(tmp_path / "l.geojson", SPOTS)
    else:
        listed = ";".join(f"{x},{y}" for x, y in SPOTS)
        image = f'<image name="a.tif"><points label="tree" points="{listed}"/></image>'
        write(tmp_path / "l.xml", f"<annotations>{image}</annotations>")
    dataset = load_dataset(tmp_path)
    np.testing.assert_allclose(centres(dataset.records[0].rows), SPOTS, atol=1e-3)
    # Neighbours are 12 px apart, and a pixel is half a metre.
    assert (dataset.shape, dataset.radius) == (
        "point",
        (4.5, "m"),
    ) and "clipped" not in dataset.notes


def test_points_and_boxes_together(tmp_path):
    picture(tmp_path / "a.png")
    rows = ["POINT (9 9)", "POINT (30 9)", '"POLYGON ((50 50, 70 50, 70 60, 50 50))"']
    write(tmp_path / "l.csv", "image,wkt\n" + "".join(f"a.png,{row}\n" for row in rows))
    with pytest.raises(UserError, match="2 points and 1 box.*--shape=point"):
        load_dataset(tmp_path)
    (both,) = load_dataset(DataConfig(data=str(tmp_path), shape="point")).records
    assert centres(both.rows).tolist() == [[9, 9], [30, 9], [60, 55]]
    with pytest.raises(UserError, match="no georeference"):
        load_dataset(DataConfig(data=str(tmp_path), shape="point", radius="6m"))
    write(tmp_path / "l.csv", "image,wkt\n" + "".join(f"a.png,{row}\n" for row in rows[1:]))
    assert counts(load_dataset(tmp_path))["points"] == 1


@given(st.integers(0, 10**6))
def test_as_many_are_matched_as_can_be_at_every_score(seed):
    truth, found = np.random.default_rng(seed).uniform(0, 20, (2, 5, 2))
    labelled = dataclasses.replace(record(np.hstack([truth, truth])), radius=Radius(8, "px"))
    distances = points.match(labelled, detections(np.hstack([found, found]), [5, 4, 3, 2, 1]))[1]
    near = np.linalg.norm(found[:, None] - truth, axis=2) <= 8
    for count in range(1, 6):
        most = max(near[range(count), p].sum() for p in itertools.permutations(range(5), count))
        assert np.isfinite(distances[:count]).sum() == most


def test_the_figures_of_points(tmp_path):
    geotiff(tmp_path / "d/a.tif", np.full((100, 200, 3), 99, np.uint8))
    write(tmp_path / "d/a.csv", "x,y\n" + "".join(f"{x},{y}\n" for x, y in SPOTS))
    found = [(20, 26), (32, 28), (100, 50), (199, 73)]  # 3 m, 4 m, far, and 6.5 m away.
    rows = "".join(f"a.tif,object,0.9,{x},{y}\n" for x, y in found)
    path = write(tmp_path / "f.csv", "image,label,score,x,y\n" + rows)
    scores = evaluate(data=tmp_path / "d", detections=path, radius="6m", output=tmp_path / "report")
    at = [scores["at_score"][key] for key in ("precision", "recall", "f1", "count_error")]
    assert at == pytest.approx([2 / 4, 2 / 3, 4 / 7, 1 / 3])
    assert scores["points"]["rmse"] == pytest.approx(12.5**0.5, rel=1e-3)
    assert evaluate(data=tmp_path / "d", detections=path, radius=7)["at_score"]["hits"] == 1


def test_a_threshold_gives_each_class_its_true_count():
    boxes = [[10 * i, 0, 10 * i + 8, 8] for i in range(5)]
    found = detections(boxes, [0.8, 0.2, 0.1, 0.7, 0.5], [0, 0, 0, 1, 1], ("a", "b", "c"))
    matches = metrics.match([record(boxes[:3], [0, 0, 1])], [found], 3)
    assert metrics.counting_thresholds(matches) == pytest.approx((0.15, 0.6, 0.375))


@pytest.mark.parametrize("size", [(100, 100), (400, 300)])
def test_a_detector_uses_its_thresholds_unless_a_score_is_given(size):
    detector = blobs.detector()
    detector.spec = dataclasses.replace(detector.spec, thresholds=(0.95, 0.5))
    image = blobs.painted(size, [[5, 5, 20, 20], [40, 40, 60, 60]], [0, 1])
    assert detector(image).classes.tolist() == [1] and len(detector(image, 0.25)) == 2


def test_a_model_learns_points_in_four_bands(imagenet, tmp_path):
    random, data, run = np.random.default_rng(0), tmp_path / "data", tmp_path / "run"
    for i in range(15):
        image = random.integers(20, 70, (64, 64, 4), np.uint8)
        spots = np.array([*np.ndindex(3, 3)]) * 20 + random.integers(8, 16, (9, 2))
        spots = spots[random.random(9) < 0.7]
        for spot in spots.tolist():
            cv2.circle(image, spot, 4, (40, 120, 40, 230), -1)
        geotiff(data / f"{i}.tif", image, UTM * UTM.translation(100 * i, 0))
        features(data / f"{i}.geojson", (spots + (100 * i + 0.5, 0.5)).tolist())
    trained = train(
        "fast", data=data, workdir=run, steps=150, batch_size=4, radius="2m", litert=False
    )
    assert trained["at_score"]["f1"] > 0.9 and trained["at_score"]["count_error"] == 0
    assert trained["points"]["rmse"] < 1 and "bounded_by_labels" not in trained["notes"]
    assert evaluate(run, data)["points"] == pytest.approx(trained["points"], abs=0.01)

    found = yolo_rs.load(run)(data / "14.tif")
    assert np.linalg.norm(found.points[:, None] - spots, axis=2).min(axis=1).max() < 4
    served = tf.saved_model.load(str(run / "export/1")).signatures["serving_default"]
    np.testing.assert_allclose(
        served(tf.constant(np.float32([image])))["points"][0, 0], found.points[0], atol=0.2
    )
    assert yolo_rs.load(run / "export").spec.thresholds == (trained["classes"]["object"]["score"],)
    assert command("export", model=run, output=tmp_path / "onnx", format="onnx") == 2
    assert command("detect", data / "14.tif", model=run, output=tmp_path / "a.geojson") == 0
    mapped = json.loads((tmp_path / "a.geojson").read_text())["features"]
    assert [feature["geometry"]["type"] for feature in mapped] == ["Point"] * len(found)
