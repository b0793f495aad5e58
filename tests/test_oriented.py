"""Oriented boxes, from labels to maps."""

import csv
import dataclasses
import json

import blobs
import cv2
import numpy as np
import pytest
import shapely
import tensorflow as tf
from helpers import UNAUGMENTED, command, geotiff, picture, voc_image, write
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from stand_in import serving

import yolo_rs
from yolo_rs import recipes
from yolo_rs.config import DataConfig, load_config
from yolo_rs.datasets import load_dataset
from yolo_rs.errors import UserError
from yolo_rs.evaluation.scoring import evaluate
from yolo_rs.exporting import graph_nms
from yolo_rs.geometry import nms, oriented
from yolo_rs.inference import loading, merging
from yolo_rs.inference.tiling import Grid
from yolo_rs.pipeline import augment
from yolo_rs.recipes.assignment import Targets
from yolo_rs.training.job import train


def iou(a, b):
    a, b = shapely.Polygon(a), shapely.Polygon(b)
    return (a & b).area / (a | b).area


def corners(x, y, width, height, degrees):
    return cv2.boxPoints(((x, y), (width, height), degrees)).astype(float)


def plain_nms(rectangles, scores, limit):
    kept = []
    for i in np.argsort(-scores):
        if all(iou(rectangles[i], rectangles[j]) <= limit for j in kept):
            kept.append(i)
    return scores[kept]


@pytest.mark.parametrize(("seed", "count"), [(0, 1), (1, 60), (2, 60), (3, 150)])
@pytest.mark.parametrize("at_once", [16, 512])
def test_nms_is_by_the_true_iou_here_and_in_the_graph(seed, count, at_once, monkeypatch):
    monkeypatch.setattr(nms, "_AT_ONCE", at_once)
    random = np.random.default_rng(seed)
    # Whole numbers and few angles, so that edges coincide and boxes lie inside others.
    angles = np.radians(random.choice([0, 0, 30, 45, -17], count))
    boxes = np.c_[random.integers(0, 20, (count, 2)), random.integers(2, 20, (count, 2)), angles]
    boxes, scores = boxes.astype(np.float32), random.uniform(0.2, 1, (count, 1)).astype(np.float32)
    rectangles = [corners(*box[:4], np.degrees(box[4])) for box in boxes.tolist()]
    wanted = plain_nms(rectangles, scores[:, 0], 0.3137).tolist()
    assert nms.select(boxes, scores, 0.1, 0.3137)[1].tolist() == wanted
    served = graph_nms.suppress(tf.constant(boxes), tf.constant(scores), 0.1, 0.3137, 999)
    assert served["scores"].numpy().tolist() == wanted


@given(st.integers(0, 10**6))
def test_corners_follow_their_pixels_through_any_turn(seed):
    settings = UNAUGMENTED | {"image_size": 96, "zoom": 1.3, "flips": "all", "shape": "oriented"}
    image, rectangle = np.full((96, 96, 3), 127, np.uint8), corners(50, 44, 44, 14, 25)
    cv2.fillPoly(image, [np.int32((rectangle - 0.5) * 16)], (255,) * 3, shift=4)
    sample = augment.Sample(image, np.float32(oriented.as_rows(rectangle[None])), np.int32([0]))
    square, uniform = np.float32([0, 0, 96, 96]), np.random.default_rng(seed).random(99, np.float32)
    settings = augment.Settings.of(load_config(**settings))
    result = augment.augment([(sample, augment.Framing(square, square))], uniform, settings)
    bright = np.argwhere(result.image.numpy()[..., 0] > 190)[:, ::-1] + 0.5
    assert iou(oriented.around(bright), result.boxes.numpy()[0, 4:].reshape(4, 2)) > 0.85


@pytest.mark.parametrize("sides", [(40, 8), (20, 20)])
@pytest.mark.parametrize("degrees", [0, 20, 44.9, 45, 45.1, 90, 135])
def test_the_loss_is_least_where_the_decoded_box_is_the_true_one(sides, degrees):
    config = load_config("fast", network="yolov2", image_size=32, anchors="16x16", shape="oriented")
    recipe, truth = recipes.of(config), corners(16, 16, *sides, degrees)
    targets = recipe.assign(np.float32(oriented.as_rows(truth[None])), np.int32([0]))

    def outcome(angle):
        size, longer = np.log(np.prod(sides) / 256) / 2, np.log(sides[0] / sides[1]) / 2
        cos, sin = longer * np.cos(2 * angle), longer * np.sin(2 * angle)
        channels = [0, 0, size + cos, size - cos, sin, np.cos(4 * angle), np.sin(4 * angle), 0, 0]
        raw = tf.constant([[channels]], tf.float32)
        terms = recipes.figures(recipe, raw, Targets(*(x[None] for x in targets)))
        box = recipe.coder.decode(raw[:, None], 32)[0].numpy()[0]
        return float(terms["loss/box"] + terms["loss/angle"]), iou(
            oriented.from_angles(box)[0], truth
        )

    right, wrong = outcome(np.radians(degrees)), outcome(np.radians(degrees + 15))
    assert right[0] < 0.3 < 3 < wrong[0] and right[1] > 0.999 and wrong[1] < 0.85


def dota(rectangles, name="ship"):
    return "".join(" ".join(map(str, r.ravel().round(2))) + f" {name} 0\n" for r in rectangles)


def test_the_shape_follows_the_labels(tmp_path):
    turned = corners(60, 50, 70, 16, 30)
    write(picture(tmp_path / "dota/a.png").with_suffix(".txt"), dota([turned]))
    (record,) = load_dataset(tmp_path / "dota").records
    assert record.shape == "oriented" and iou(record.corners[0], turned) > 0.99
    assert load_dataset(load_config("rsod_dense", data=tmp_path / "dota")).shape == "upright"

    hexagon = np.insert(turned, [1, 3], [turned[:2].mean(0), turned[2:].mean(0)], 0) / (200, 100)
    write(
        picture(tmp_path / "yolo/a.png").with_suffix(".txt"),
        "0 " + " ".join(f"{v:.5f}" for v in hexagon.ravel()),
    )
    assert load_dataset(tmp_path / "yolo").shape == "upright"
    (record,) = load_dataset(DataConfig(data=str(tmp_path / "yolo"), shape="oriented")).records
    assert iou(record.corners[0], turned) > 0.99

    voc_image(tmp_path / "voc/a.png", ("ship", 5, 5, 30, 30))
    with pytest.raises(UserError, match="tell no angle"):
        load_dataset(DataConfig(data=str(tmp_path / "voc"), shape="oriented"))


def test_other_tools_are_scored_by_the_true_iou(tmp_path):
    write(picture(tmp_path / "d/a.png").with_suffix(".txt"), dota([corners(60, 50, 70, 16, 45)]))

    def score(rectangle, **more):
        row = ",".join(map(str, rectangle.ravel()))
        path = write(
            tmp_path / "f.csv", f"image,label,score,x1,y1,x2,y2,x3,y3,x4,y4\na.png,ship,1,{row}"
        )
        return evaluate(data=tmp_path / "d", detections=path, **more)

    crossed = corners(60, 50, 70, 16, -45)  # It has the same upright box.
    assert score(crossed)["map50"] == 0 and score(crossed, shape="upright")["map50"] == 1
    assert score(corners(60, 50, 70 * 0.72, 16, 45))["map50_95"] == pytest.approx(0.5)


@pytest.mark.parametrize("size", [256, 416])
def test_the_marinas_boats_come_out_of_tiles_one_each(size, real):
    dataset = load_dataset(real("formats/dota"))
    (record,) = dataset.records
    boats = shapely.polygons(record.corners[record.classes == dataset.classes.index("ship")])
    grid, parts = Grid((0, 0, *record.size), np.ones(2), size, 0.2), []
    for column, row in np.ndindex(len(grid.across.starts), len(grid.down.starts)):
        seen = shapely.intersection(boats, shapely.box(*grid.frames(column, row)))
        seen = [cv2.minAreaRect(np.float32(part.exterior.coords)) for part in seen if part.area > 4]
        boxes = np.float32([(*c, *s, np.radians(a)) for c, s, a in seen]).reshape(-1, 5)
        kept = nms.select(boxes, np.full((len(boxes), 1), 0.9), 0.1, 0.3)
        parts.append((*kept, np.full(len(kept[1]), column), np.full(len(kept[1]), row)))
    found = merging.Found(*map(np.concatenate, zip(*parts, strict=True)))
    rows = merging.merge(found, grid, "oriented")[0]
    assert len(rows) == len(boats) == 531 < len(found.scores)
    true_rows = oriented.as_rows(shapely.get_coordinates(boats).reshape(-1, 5, 2)[:, :4])
    assert len({*oriented.BoxIndex(rows, 0.6).near(true_rows)[0]}) == 531


@pytest.mark.parametrize("ship", [(100, 70, 60, 12, 30), (200, 190, 330, 20, 120)])
def test_a_map_has_the_turned_rectangle_across_any_seams(ship, monkeypatch, tmp_path):
    monkeypatch.setattr(loading, "load", lambda *_: blobs.detector(settings={"shape": "oriented"}))
    image = blobs.painted((400, 400), [])
    cv2.fillPoly(image, [np.int32((corners(*ship) - 0.5) * 16)], blobs.COLOURS[0], shift=4)
    path = geotiff(tmp_path / "a.tif", image)
    assert command("detect", path, output=tmp_path / "a.geojson", draw=tmp_path / "drawn") == 0
    (feature,) = json.loads((tmp_path / "a.geojson").read_text())["features"]
    measures = [feature["properties"][k] for k in ("length_m", "width_m", "bearing")]
    # The scene's x axis points east, and its y axis south.
    np.testing.assert_allclose(measures, [ship[2] / 2, ship[3] / 2, (90 + ship[4]) % 180], atol=1.5)


def test_a_model_learns_angles_and_every_form_of_it_agrees(imagenet, tmp_path):
    random, data, run = np.random.default_rng(0), tmp_path / "data", tmp_path / "run"
    for i in range(24):
        image = random.integers(20, 70, (96, 96, 3), np.uint8)
        ship = corners(*random.uniform(35, 61, 2), 48, 16, random.uniform(0, 180))
        cv2.fillPoly(image, [np.int32((ship - 0.5) * 16)], (240, 220, 200), shift=4)
        Image.fromarray(image).save(write(data / f"{i}.txt", dota([ship])).with_suffix(".png"))
    trained = train(
        "fast", data=data, workdir=run, steps=250, image_size=96, batch_size=4, litert=False
    )
    assert trained["shape"] == "oriented" and trained["map50"] > 0.95 and trained["map75"] > 0.5

    assert command("export", model=run, output=tmp_path / "lite", format="litert") == 0
    assert command("export", model=run, output=tmp_path / "onnx", format="onnx") == 0
    wanted = yolo_rs.load(run)(data / "23.png")
    assert len(wanted) == 1 and iou(wanted.corners[0], ship) > 0.6
    signatures = tf.saved_model.load(str(run / "export/1")).signatures
    with serving(signatures) as address:
        for model in (tmp_path / "lite", run / "export", address):
            np.testing.assert_allclose(
                yolo_rs.load(model)(data / "23.png").rows, wanted.rows, atol=0.05
            )
    served = signatures["serving_default"](tf.constant([(data / "23.png").read_bytes()]))
    np.testing.assert_allclose(served["corners"][0, :1], wanted.corners, atol=0.05)

    for name in ("found.csv", "found.json"):
        assert command("detect", data, model=run, output=tmp_path / name, score=0.005) == 0
        again = evaluate(run, data, detections=tmp_path / name)
        assert again["map50_95"] == pytest.approx(trained["map50_95"], abs=0.03)
    assert next(csv.reader((tmp_path / "found.csv").open()))[6:9] == ["ymax", "x1", "y1"]


@pytest.mark.parametrize("loss", ["squared", "yolov3", "ciou"])
@pytest.mark.parametrize("shape", ["oriented", "point"])
def test_the_papers_recipes_take_the_other_shapes(loss, shape):
    config = load_config("yolov3_tiny", image_size=32, loss=loss, shape=shape)
    recipe = recipes.of(dataclasses.replace(config, anchors="16x16,20x10"))
    rows = np.float32([*oriented.as_rows(corners(14, 15, 20, 8, 30)[None]), [0] * 12])
    targets = Targets(*(x[None] for x in recipe.assign(rows, np.int32([0, -1]))))
    raw = tf.Variable(tf.zeros((1, len(recipe.coder.priors(32)), len(recipe.coder.bias(1)))))
    with tf.GradientTape() as tape:
        total = recipes.figures(recipe, raw, targets)["loss/total"]
    gradient = tf.convert_to_tensor(tape.gradient(total, raw)).numpy()
    assert (
        np.isfinite(gradient).all() and gradient[..., : recipe.coder.BOX_CHANNELS].any(axis=1).all()
    )
