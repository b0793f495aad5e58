"""Detect, correct, retrain, compare and hand on."""

import json
import os
import pickle
import shlex
import subprocess
from pathlib import Path

import blobs
import geopandas
import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
from blobs import painted, same_boxes
from helpers import (
    TINY,
    UTM,
    command,
    detections,
    geojson,
    geotiff,
    lattice,
    listed,
    record,
    voc_image,
    write,
)
from rasterio import Affine

import yolo_rs
from yolo_rs import recipes
from yolo_rs.config import as_flagfile, load_config
from yolo_rs.datasets import load_dataset, splits
from yolo_rs.errors import UserError
from yolo_rs.evaluation import comparison
from yolo_rs.evaluation.scoring import evaluate
from yolo_rs.geometry import nms
from yolo_rs.imagery import sources
from yolo_rs.imagery.bands import Bands
from yolo_rs.pipeline.batches import batches
from yolo_rs.runs import Run
from yolo_rs.training.job import train

# The stand-in finds the first three. The green one is a false alarm, and MISSED is not painted.
PAINTED, MISSED = [[20, 20, 50, 50], [100, 20, 130, 50], [220, 20, 250, 50]], [20, 100, 50, 130]
REVIEWED = [0, 0, 160, 200]


def on_ground(box):
    (left, top), (right, bottom) = UTM * box[:2], UTM * box[2:]
    return [left, bottom, right, top]


@pytest.fixture
def two_sources(tmp_path):
    for i in range(5):
        voc_image(tmp_path / f"planes/{i}.jpg", ("airplane", 10, 10, 60, 50))
        voc_image(
            tmp_path / f"port/{i}.jpg", ("Aircraft", 10, 10, 60, 50), ("ship", 90, 10, 150, 50)
        )
    return [tmp_path / "planes", tmp_path / "port"]


def test_sources_are_merged_by_name_and_each_is_split(two_sources, tmp_path):
    config = load_config(data=two_sources, rename="airplane=aircraft")
    assert load_config(write(tmp_path / "a.flags", as_flagfile(config))).data == config.data
    dataset = load_dataset(config)
    assert dataset.classes == ("aircraft", "ship")
    assert [r.name.partition("/")[0] for r in splits.choose(dataset, config).val] == [
        "planes",
        "port",
    ]
    assert command("check", *(f"--data={s}" for s in two_sources), rename="airplane=aircraft") == 0
    with pytest.raises(UserError, match="Did you mean airplane"):
        load_dataset(load_config(data=two_sources, rename="airplain=aircraft"))


def test_a_class_that_a_source_lacks_is_neither_background_nor_scored(two_sources, tmp_path):
    settings = {"network": "yolov2", "image_size": 32, "anchors": "2x2,3x3", "batch_size": 1}
    config = load_config(data=two_sources, rename="airplane=aircraft", loss="quality", **settings)
    _, targets = next(iter(batches(load_dataset(config).records[:1], config)))
    targets = targets._replace(weights=0 * targets.weights)

    def loss(classes):
        raw = np.float32([[[0, 0, 0, 0, 0, *classes]] * 2])
        return float(recipes.figures(recipes.of(config), raw, targets)["loss/object"])

    assert loss([9, 0]) > 0 == loss([0, 9])
    rows = [
        f"{source}/{i}.jpg,ship,0.9,90,10,150,50" for source in ("planes", "port") for i in range(5)
    ]
    path = write(tmp_path / "f.csv", "\n".join(["image,label,score,xmin,ymin,xmax,ymax", *rows]))
    scores = evaluate(data=two_sources, split="all", detections=path, rename="airplane=aircraft")
    assert scores["classes"]["ship"]["ap50"] == 1 and scores["at_score"]["false_alarms"] == 0


def test_known_classes_keep_their_weights_when_others_are_added(fitted, shapes, tmp_path):
    for i in range(2):
        voc_image(tmp_path / f"more/{i}.jpg", ("a new one", 10, 10, 60, 50))
    settings = TINY | {"learning_rate": 1e-9, "steps": 1, "init": fitted}
    train(data=[tmp_path / "more", shapes], workdir=tmp_path / "run", **settings)
    old, new = Run(fitted), Run(tmp_path / "run")
    assert new.spec().classes[1:] == old.spec().classes and new.spec().head == old.spec().head
    before, after = (run.weights()["output32/bias"].reshape(3, -1) for run in (old, new))
    np.testing.assert_allclose(np.delete(after, 5, axis=1), before, atol=1e-5)


@pytest.fixture
def found_map(detect, tmp_path):
    """A map of two scenes that overlap, in another folder than theirs."""
    ground = painted((300, 200), PAINTED, [0, 1, 0])
    geotiff(tmp_path / "scenes/a.tif", ground[:, :140])
    geotiff(tmp_path / "scenes/b.tif", ground[:, 10:], UTM * Affine.translation(10, 0))
    assert detect(tmp_path / "scenes", output=tmp_path / "maps/found.gpkg") == 0
    return tmp_path / "maps/found.gpkg"


def assert_corrected(path):
    dataset = load_dataset(path)
    a, b = (sorted(boxes) for boxes in listed(dataset).values())
    assert a == [("red", *PAINTED[0]), ("red", *MISSED)]
    assert b == [("red", 10, 20, 40, 50), ("red", 10, 100, 40, 130)]
    assert dataset.records[1].window == (0, 0, 150, 200) and "detector" not in dataset.caveats


def correct(path):
    def save(shapes, layer, **fields):
        columns = [np.array(values, object) for values in fields.values()]
        options = {"layer": layer, "geometry_type": "Polygon", "crs": "EPSG:32633"}
        pyogrio.raw.write(path, shapely.to_wkb(shapes), columns, [*fields], **options)

    save(
        [shapely.box(*on_ground(b)) for b in (PAINTED[0], PAINTED[2], MISSED)],
        "detections",
        label=["red"] * 3,
    )
    save([shapely.box(*on_ground(REVIEWED))], "reviewed")


def test_a_corrected_map_labels_its_scenes_within_the_reviewed_ground(found_map, two_sources):
    assert "a detector made" in load_dataset(found_map).caveats
    correct(found_map)
    assert_corrected(found_map)
    config = load_config(data=[two_sources[0], found_map])
    split = splits.choose(load_dataset(config), config)
    assert sum(bool(r.georef) for r in split.train) == 2 and not any(r.georef for r in split.val)


def test_the_map_opens_styled_in_qgis_and_is_corrected_there(found_map, detect, tmp_path):
    if not os.environ.get("YOLO_RS_QGIS"):
        pytest.skip("YOLO_RS_QGIS is not the command of QGIS's Python")
    boxes = json.dumps([on_ground(MISSED), on_ground(REVIEWED)])
    line = [
        *shlex.split(os.environ["YOLO_RS_QGIS"]),
        Path(__file__).with_name("in_qgis.py"),
        found_map,
        boxes,
    ]
    environment, pipe = os.environ | {"QT_QPA_PLATFORM": "offscreen"}, subprocess.PIPE
    with subprocess.Popen(line, stdin=pipe, stdout=pipe, env=environment) as qgis:
        seen = json.loads(qgis.stdout.readline())
        assert (seen["crs"], seen["by"]) == ("EPSG:32633", "label")
        assert (seen["colours"]["red"], seen["colours"]["=green"]) == ("#ffd400", "#00e5ff")
        assert detect(tmp_path / "scenes", output=found_map) == 2
        assert detect(tmp_path / "scenes", output=tmp_path / "maps/again.gpkg") == 0
        assert_corrected(found_map)
        qgis.communicate(b"\n")
    assert_corrected(found_map)
    assert train(data=found_map, workdir=tmp_path / "run", steps=2, **TINY)["classes"]["red"]


def test_a_map_is_scored_and_its_mistakes_are_mapped_and_listed(found_map, tmp_path):
    truth = [PAINTED[0], [220, 20, 250, 60], MISSED]  # The second overlaps its detection by 0.75.
    geojson(tmp_path / "scenes/labels.geojson", truth, label=["red"] * 3)
    (tmp_path / "scenes/a.tif").unlink()
    settings = {"data": tmp_path / "scenes", "detections": found_map, "unlabelled": "background"}
    settings |= {"rename": {"=green": "red"}}
    assert evaluate(iou=0.8, **settings)["at_score"]["hits"] == 1
    scores = evaluate(output=tmp_path / "report", **settings)
    outcomes = geopandas.read_file(tmp_path / "report/review.gpkg", layer="outcomes").set_index(
        "outcome"
    )
    assert sorted(outcomes.index) == ["false alarm", "hit", "hit", "miss"]
    assert outcomes.geometry["miss"].bounds == pytest.approx(on_ground(MISSED))
    doubts = [(row["doubt"], row["xmin"], row["ymin"]) for row in scores["suspects"]]
    assert doubts == [("missing label", 90, 20), ("nothing found", 10, 100)]


def test_the_interval_of_a_difference():
    box = [[0, 0, 9, 9]]
    records, hit, miss = [record(box)] * 100, detections(box, [0.9]), detections([], [])
    half, whole = [hit, miss] * 50, [hit] * 100
    row = comparison.differences(records, [half, whole], [0.25] * 2)["overall"]["map"]
    # A share of 100 draws has a standard error of 0.05.
    assert [*row.values()] == pytest.approx([0.5, 1, 0.5, 0.4, 0.6], abs=0.015)
    assert comparison.differences(records, [half, half], [0.25] * 2)["classes"]["a"]["high"] == 0
    boxes = lattice(900, pitch=33, columns=30)
    found = [[detections(b, [0.9] * len(b))] for b in (boxes[:450], boxes)]
    row = comparison.differences([record(boxes)], found, [0.25] * 2)["overall"]["map"]
    assert 0.2 < row["low"] < 0.45 and 0.55 < row["high"] < 0.8


def test_two_models_are_compared_on_what_neither_trained_on(fitted, shapes, tmp_path):
    for i in range(5):
        voc_image(tmp_path / f"more/{i}.jpg", ("=1+1", 10, 10, 60, 50))
    data, run = [shapes, tmp_path / "more"], tmp_path / "run"
    train(data=data, workdir=run, steps=1, init=fitted, **TINY)
    flags = [*(f"--data={each}" for each in data), f"--model={fitted}", f"--model={run}"]
    assert command("evaluate", *flags, split="all", output=tmp_path / "report") == 0
    compared = json.loads((tmp_path / "report/metrics.json").read_text())
    assert [model["images"] for model in compared["models"]] == [1, 1] and "=1+1" in compared[
        "classes"
    ]
    with pytest.raises(UserError, match="has trained one of the two"):
        evaluate([fitted, run], shapes)


def test_onnx_gives_the_models_boxes_as_deepness_reads_it(fitted, shapes, tmp_path):
    assert command("export", model=fitted, output=tmp_path, format="onnx") == 0
    import onnxruntime  # The export has turned its telemetry off.

    session, spec = onnxruntime.InferenceSession(tmp_path / "1/model.onnx"), Run(fitted).spec()
    said = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    assert (said["det_type"], said["tile_size"]) == ("YOLO_Ultralytics", 96)
    assert (*said["class_names"].values(),) == spec.classes and session.get_inputs()[0].shape == [
        1,
        3,
        96,
        96,
    ]
    view, letterbox = sources.open_image(shapes / "images/0.png", Bands()).letterbox(96)
    (rows,) = session.run(None, {"images": np.float32([view.pixels.transpose(2, 0, 1)]) / 255})[0]
    boxes = np.r_[rows[:2] - rows[2:4] / 2, rows[:2] + rows[2:4] / 2].T
    kept = nms.select(boxes, rows[4:].T, 0.25, said["det_iou_thresh"])[0]
    same_boxes(
        letterbox.to_source(kept), yolo_rs.load(fitted)(shapes / "images/0.png", 0.25).boxes, 0.05
    )
    with pytest.raises(UserError, match="ONNX export"):
        yolo_rs.load(tmp_path)


def test_notebooks(detect, tmp_path):
    path = geotiff(tmp_path / "a.tif", painted((300, 200), PAINTED))
    with rasterio.open(path) as scene:
        found = blobs.detector()(scene)
        assert not scene.closed
    frame = geopandas.GeoDataFrame.from_features(found, crs=found.crs)
    assert frame.crs.to_epsg() == 32633 and frame["width_m"].round().tolist() == [15] * 3
    assert frame.total_bounds.tolist() == on_ground([20, 20, 250, 50])
    for each in (found, pickle.loads(pickle.dumps(found))):
        assert each._repr_png_().startswith(b"\x89PNG") and each.picture()[45, 35].tolist() == [
            250,
            20,
            20,
        ]
    assert detect(path, draw=tmp_path / "drawn") == 0
    with rasterio.open(tmp_path / "drawn/a.tif") as drawn:
        assert (drawn.crs, drawn.transform) == (found.crs, UTM)
