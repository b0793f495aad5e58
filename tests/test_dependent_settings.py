"""Settings that follow those that the user gave."""

import dataclasses

import pytest
from helpers import write

from yolo_rs.config import load_config, with_settings
from yolo_rs.training.dependent_settings import resolve


def test_the_rate_follows_the_batch_and_the_anchors_follow_the_size(capsys):
    stock = load_config("yolov4")
    config = resolve(load_config("yolov4", batch_size=4, image_size=304 + 16), None)
    assert config.learning_rate == pytest.approx(stock.learning_rate / 4)
    assert config.head.anchors[0] == (6.3, 8.4)  # From 12 × 16 at 608 px.
    said = capsys.readouterr().err
    assert "--learning_rate=0.000325, to go with --batch_size=4" in said and "--anchors" in said
    assert resolve(with_settings(stock, batch_size=4), None).learning_rate == config.learning_rate


def test_what_is_given_stays(tmp_path, capsys):
    mine = write(tmp_path / "mine.flags", "--flagfile=yolov4\n--batch_size=16")
    assert resolve(load_config(mine), None).learning_rate == pytest.approx(0.00065)
    assert capsys.readouterr().err
    for config in (load_config(mine, learning_rate=0.0013), load_config("yolov4", batch_size=64)):
        assert resolve(config, None) == config
    assert not capsys.readouterr().err


def test_a_begun_run_outlives_a_change_of_its_preset():
    now = load_config("fast", seed=3)
    begun = dataclasses.replace(now, network="resnet18", learning_rate=0.001)
    assert resolve(now, begun) == begun
    # What the user gave then, and leaves out now, is still a difference to be refused.
    assert resolve(now, load_config("fast", network="resnet18")).network == "mobilenet"


def test_fast_takes_the_network_of_the_run_that_it_starts_from(fitted):
    config = resolve(load_config("fast", init=fitted), None)
    assert (config.network, config.width) == ("yolov3_tiny", 0.125)
