"""The model in the package."""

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
from yolo_rs.training import initial_weights


def test_it_is_small():
    assert runs.Run(runs.SHIPPED_RUN).best_weights.stat().st_size < 10e6
    assert sum(path.stat().st_size for path in runs.SHIPPED_RUN.iterdir()) < 15e6


def test_detect_needs_no_model_and_no_tensorflow(tmp_path):
    code = "import sys; sys.modules['tensorflow'] = None; from yolo_rs.detect import main; main()"
    arguments = [sys.executable, "-c", code, picture(tmp_path / "a.jpg", (1000, 900))]
    done = subprocess.run(arguments, capture_output=True, text=True, check=True)
    assert done.stdout.startswith("image,label,score") and done.stderr.startswith("Found ")


def test_it_scores_as_its_card_says_in_int8_too(real):
    half, int8 = (evaluate(None, real("rsod"), precision=p) for p in ("float32", "auto"))
    assert half["map50"] == pytest.approx(0.949, abs=0.005)
    assert int8["map50"] > half["map50"] - 0.01 and int8["map50_95"] > half["map50_95"] - 0.02


def test_four_pictures_as_one_keep_their_objects(real):
    detector, image = yolo_rs.load(), photos.read(min(real("rsod/images/val").glob("aircraft*")))
    assert len(detector(np.tile(image, (2, 2, 1)))) > 3 * len(detector(image)) > 0


def test_its_exports(real, tmp_path):
    assert command("export", output=tmp_path / "served") == 0
    assert_serves_the_same(None, tmp_path / "served/1", real("rsod/images/val"))
    assert command("export", "--int8", output=tmp_path / "lite") == 0
    assert (tmp_path / "lite/1/model.tflite").read_bytes() == runs.SHIPPED_INT8.read_bytes()


def test_training_starts_from_it_whatever_the_presets_network():
    config = load_config("fast", init="shipped")
    result = initial_weights.initialise(build_network(config, 1), config, ("ship",))
    assert len(result.filled) == 82 and all(name.startswith("output") for name in result.fresh)
