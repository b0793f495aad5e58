"""The model in the package."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest
from helpers import command, picture
from parity import assert_serves_the_same

import yolo_rs
from yolo_rs import runs
from yolo_rs.config import load_config
from yolo_rs.evaluation.scoring import evaluate
from yolo_rs.imagery import photos
from yolo_rs.networks import build_network
from yolo_rs.training import dependent_settings, initial_weights

NWPU_NAMES = "airplane=aircraft,storage tank=oiltank,ground track field=playground"
FOUR = "aircraft", "oiltank", "overpass", "playground"


def test_it_is_small_and_keeps_the_numbers_of_the_first_four_classes():
    assert sum(path.stat().st_size for path in runs.SHIPPED_RUN.iterdir()) < 12e6
    classes = yolo_rs.load().classes
    assert classes[:4] == FOUR and len(classes) == 11


def test_detect_needs_no_model_and_no_tensorflow(tmp_path):
    code = "import sys; sys.modules['tensorflow'] = None; from yolo_rs.detect import main; main()"
    arguments = [sys.executable, "-c", code, picture(tmp_path / "a.jpg", (1000, 900))]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("image,label,score") and "Found nothing" in done.stderr


@pytest.mark.parametrize(
    ("data", "rename", "card"), [("rsod", (), 0.92), ("nwpu", NWPU_NAMES, 0.927)]
)
def test_it_scores_as_its_card_says(real, data, rename, card):
    assert evaluate(None, real(data), rename=rename)["map50"] == pytest.approx(card, abs=0.01)


def test_it_knows_which_images_trained_it(real):
    assert (
        "all images, 55 of which" in evaluate(None, real("dior_sample"), "all", whole=True)["title"]
    )


@pytest.mark.parametrize("name", ["RGB.byte.tif", "OSBS_029.tif"])
def test_it_finds_next_to_nothing_in_landsat_and_forest_scenes(real, name):
    assert len(yolo_rs.load()(real("scenes") / name)) <= 2


def test_four_pictures_as_one_keep_their_objects(real):
    detector, image = yolo_rs.load(), photos.read(min(real("rsod/images/val").glob("aircraft*")))
    assert len(detector(np.tile(image, (2, 2, 1)))) > 3 * len(detector(image)) > 0


def test_its_exports(real, tmp_path):
    assert command("export", "--whole", output=tmp_path / "served") == 0
    assert_serves_the_same(None, tmp_path / "served/1", real("rsod/images/val"), whole=True)
    assert command("export", "--int8", output=tmp_path / "lite") == 0
    assert (tmp_path / "lite/1/model.tflite").read_bytes() == runs.Run(
        runs.SHIPPED_RUN
    ).litert.read_bytes()


def test_training_starts_from_it_whatever_the_presets_network():
    config = load_config("demo", init="shipped", shape="upright")
    result = initial_weights.initialise(build_network(config, 1), config, ("ship",))
    assert result.filled and not result.fresh


def test_a_run_that_started_from_the_earlier_model_keeps_its_network():
    config = load_config("fast", init="shipped")
    begun = dataclasses.replace(config, network="yolov3", width=0.25, dense1=True, crop_size=416)
    assert dependent_settings.resolve(config, begun) == begun
