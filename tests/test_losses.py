"""Each loss against arithmetic done by hand.

The case: a 32 px image has one cell, here with anchors of 16 × 16 and 2 × 2. With all outputs 0,
the first predicts (8, 8, 24, 24), and every probability is a half.
"""

import math
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from helpers import lattice

from yolo_rs import recipes
from yolo_rs.config import format_anchors, load_config
from yolo_rs.geometry import upright as geometry
from yolo_rs.recipes import losses
from yolo_rs.recipes.assignment import CROWD_REGION, Targets

LN2 = math.log(2)
# 16 × 8, centred at (20, 14). It shares 96 of a union of 288 with the prediction: IoU 1/3.
BOX = [12, 10, 28, 18]
OFFSET_ERROR, SIZE_ERROR = (4 / 32) ** 2 + (2 / 32) ** 2, LN2**2
SHAPE = 4 / math.pi**2 * (math.atan(2) - math.atan(1)) ** 2


def loss_of(raw, boxes, **settings):
    config = load_config(
        **{"network": "yolov2", "image_size": 32, "anchors": "16x16,2x2"} | settings
    )
    boxes = np.float32([*boxes, [0, 0, 0, 0]])
    targets = recipes.of(config).assign(boxes, np.int32([1] * (len(boxes) - 1) + [-1]))
    batch = Targets(*(tf.stack([part] * len(raw)) for part in targets))
    return recipes.figures(recipes.of(config), tf.convert_to_tensor(raw, tf.float32), batch)


@pytest.mark.parametrize(
    ("loss", "box", "objectness"),
    [
        ("squared", 5 * (OFFSET_ERROR + SIZE_ERROR) / 2, LN2 + 0.5 * LN2),
        ("yolov3", (2 - 128 / 1024) * (2 * LN2 + SIZE_ERROR / 2), 2 * LN2),
        # The hull is 20 × 16, and the centres are (4, 2) apart.
        ("giou", 1 - 1 / 3 + (320 - 288) / 320, 2 * LN2),
        ("ciou", 1 - 1 / 3 + 20 / (400 + 256) + SHAPE**2 / (2 / 3 + SHAPE), 2 * LN2),
    ],
)
def test_terms(loss, box, objectness):
    found = loss_of(np.zeros((2, 2, 8)), [BOX], loss=loss)
    expected = [box, objectness, math.log(3)]  # YOLOv2's classes are a softmax.
    assert [float(found[term]) for term in losses.TERMS] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("name", "preset"),
    [("yolov3", "yolov3"), ("yolov4_ciou", "yolov4"), ("repdarknet_giou", "nwpu_repdarknet")],
)
def test_gradients_equal_darknets(name, preset, real):
    case = np.load(real("darknet") / f"{name}_gradients.npz")
    anchors = format_anchors(case["anchors"].reshape(-1, 2))
    recipe = recipes.of(load_config(preset, image_size=int(case["size"]), anchors=anchors))
    boxes = np.float32(case["boxes"])
    classes = np.where(boxes[..., 2] > 0, case["classes"], -1).astype(np.int32)
    targets = Targets(*map(tf.stack, zip(*map(recipe.assign, boxes, classes), strict=True)))
    strides = recipe.coder.head.strides
    outputs = [tf.constant(np.float32(case[f"raw{stride}"])) for stride in strides]
    with tf.GradientTape() as tape:
        tape.watch(outputs)
        total = (
            len(boxes)
            * recipes.figures(recipe, recipe.coder.flatten(outputs), targets)["loss/total"]
        )
    for stride, gradient in zip(strides, tape.gradient(total, outputs), strict=True):
        np.testing.assert_allclose(gradient, case[f"gradient{stride}"], atol=1e-4, rtol=0)


def test_sigmoid_classes_and_the_errors_as_printed():
    # YOLOv3-tiny has four cells of stride 16, and then the one of stride 32.
    raw = np.zeros((1, 5, 8))
    raw[0, 4, 6] = math.log(3)
    found = loss_of(raw, [BOX], network="yolov3_tiny", anchors="2x2,16x16")
    assert float(found["loss/class"]) == pytest.approx(2 * LN2 - math.log(0.75))
    assert float(found["paper_error/coord"]) == pytest.approx(5 * (OFFSET_ERROR + SIZE_ERROR))
    assert float(found["paper_error/iou"]) == pytest.approx((1 / 2 - 1 / 3) ** 2 + 0.5 * 4 / 4)
    assert float(found["paper_error/cls"]) == pytest.approx(1 / 4 + 1 / 16 + 1 / 4)


@pytest.mark.parametrize(("threshold", "expected"), [(0.5, LN2), (0.9, 1.5 * LN2)])
def test_a_good_unassigned_prediction_is_not_background(threshold, expected):
    found = loss_of(
        np.zeros((1, 2, 8)), [[8, 8, 24, 24]], anchors="16x16,14x14", ignore_iou=threshold
    )
    assert float(found["loss/object"]) == pytest.approx(expected)


def test_boxes_without_an_anchor_are_counted():
    assert loss_of(np.zeros((1, 2, 8)), [BOX] * 5)["train/boxes_without_anchor_per_image"] == 3


@pytest.mark.parametrize("loss", ["squared", "yolov3", "ciou", "giou", "quality"])
@pytest.mark.parametrize("boxes", [[], [[5, 5, 6, 6]], [[31, 31, 33, 33]]])
@pytest.mark.parametrize("size", [100, -100])
def test_extremes_stay_finite(loss, boxes, size):
    raw = tf.constant([[[0, 0, size, size, size, 0, -size, size]] * 2], tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(raw)
        found = loss_of(raw, boxes, loss=loss)
        total = sum(found[term] for term in losses.TERMS)
    assert np.isfinite(list(found.values())).all() and np.isfinite(tape.gradient(total, raw)).all()


def test_the_ignore_mask_sees_every_box():
    truth, predicted = lattice(300), lattice(500, side=14, pitch=7)
    padded = np.stack([np.vstack([truth, np.zeros((9, 4))]), np.zeros((309, 4))], dtype=np.float32)
    limits, classes = np.full((2, 309), 0.3, np.float32), np.zeros((2, 309), np.int32)
    ignored = losses.overlaps_any(tf.constant(np.stack([predicted] * 2)), padded, limits, classes)
    wanted = geometry.iou(predicted, truth).max(axis=1) > 0.3
    assert (
        ignored.numpy().tolist() == [wanted.tolist(), [False] * 500] and 0.1 < wanted.mean() < 0.9
    )


@pytest.mark.parametrize(("mark", "expected"), [(-1, 2 * LN2), (CROWD_REGION, 0)])
@pytest.mark.parametrize("ignore_iou", [0.7, 1])
def test_nothing_inside_a_crowd_is_background(mark, expected, ignore_iou):
    config = load_config(
        network="yolov2", image_size=32, anchors="16x16,2x2", loss="yolov3", ignore_iou=ignore_iou
    )
    targets = recipes.of(config).assign(np.float32([[0, 0, 32, 32]]), np.int32([mark]))
    found = recipes.figures(
        recipes.of(config), tf.zeros((1, 2, 8)), Targets(*(x[None] for x in targets))
    )
    assert float(found["loss/object"]) == pytest.approx(expected)


def test_the_fast_recipes_loss():
    raw = np.zeros((1, 2, 8))
    raw[..., 4] = math.log(3)
    found = loss_of(raw, [BOX], loss="quality", ignore_iou=1)
    # The box's four nearest cells are all the one cell. Objectness is 3/4, and its target 1/3.
    positive = (-math.log(3 / 4) / 3 - 2 * math.log(1 / 4) / 3) * ((3 / 4 - 1 / 3) ** 2 + 0.2)
    negative = -math.log(1 / 4) * ((3 / 4) ** 2 + 0.2)
    expected = [1.5 * 5 * (1 - 1 / 3 + 32 / 320), 24 * positive + negative, 3 * math.log(3)]
    assert [float(found[term]) for term in losses.TERMS] == pytest.approx(expected, rel=1e-5)


def test_the_fast_recipe_shares_an_object_among_its_positives_and_weighs_a_crowd_less():
    """Two boxes of 32 px in a 128 px image. Each is centred on a corner of the grid, and has the
    four cells round it as positives. Those predict boxes of its size, 16 px off in x and in y.
    """
    boxes = [[16, 16, 48, 48], [80, 80, 112, 112]]
    settings = {"loss": "quality", "ignore_iou": 1, "image_size": 128, "anchors": "32x32"}
    found = loss_of(np.zeros((1, 16, 8)), boxes, **settings)
    weight, giou = 2**-0.35, 256 / 1792 - (48 * 48 - 1792) / (48 * 48)
    expected = [
        2 * weight * 1.5 * 5 * (1 - giou),
        2 * weight * 24 * LN2 * ((1 / 2 - 256 / 1792) ** 2 + 0.2) + 8 * LN2 * (1 / 4 + 0.2),
        2 * weight * 3 * math.log(3),
    ]
    assert [float(found[term]) for term in losses.TERMS] == pytest.approx(expected, rel=1e-5)


CROWDED = """
import numpy as np, tensorflow as tf
from yolo_rs.config import load_config
from yolo_rs import recipes
config, corners = load_config("rsod_dense"), np.random.default_rng(0).uniform(0, 400, (1000, 2))
recipe = recipes.of(config)
targets = recipe.assign(np.float32(np.hstack([corners, corners + 12])), np.zeros(1000, np.int32))
batch = tf.nest.map_structure(lambda x: tf.stack([x] * 8), targets)
loss = tf.function(lambda raw: recipes.figures(recipe, raw, batch), jit_compile=True)
loss = loss(tf.zeros((8, 43095, 9)))
print(float(loss["loss/class"]), open("/proc/self/status").read().split("VmHWM:")[1].split()[0])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_batch_of_8000_boxes_needs_little_memory():
    done = subprocess.run([sys.executable, "-c", CROWDED], capture_output=True, check=True)
    class_loss, peak_kb = map(float, done.stdout.split())
    assert class_loss == pytest.approx(1000 * 4 * LN2, rel=1e-4)
    # TensorFlow itself takes under 1 GB. One array of predictions × boxes would add 1.4 GB.
    assert peak_kb < 2e6
