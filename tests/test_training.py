import dataclasses
import json
import shutil

import keras
import numpy as np
import pytest
import tensorflow as tf
from helpers import SMALL, TINY, command, contents, write
from parity import assert_serves_the_same
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from yolo_rs.config import load_config
from yolo_rs.datasets import load_dataset
from yolo_rs.errors import UserError
from yolo_rs.networks import build_network, weights
from yolo_rs.pipeline.batches import batches
from yolo_rs.runs import Run
from yolo_rs.training import initial_weights, schedule
from yolo_rs.training.job import train
from yolo_rs.training.step import TrainStep


@pytest.mark.parametrize(
    ("preset", "progress", "rate"),
    [
        ("rsod_dense", 500 / 50_000, 5e-4),
        ("rsod_dense", 30_000 / 50_000, 1e-3),
        ("rsod_dense", 30_001 / 50_000, 1e-4),
        ("rsod_dense", 40_001 / 50_000, 1e-5),
        ("dior_vehicle_b3", 500 / 4000, 0.0013 / 16),
        ("dior_vehicle_b3", 3201 / 4000, 0.00013),
        ("dior_vehicle_b3", 3601 / 4000, 0.000013),
    ],
)
def test_the_papers_rates(preset, progress, rate):
    assert schedule.learning_rate(load_config(preset), 1, progress) == pytest.approx(rate)


@pytest.mark.parametrize(
    ("preset", "given", "advice"),
    [
        ("rsod_dense", {}, "with --width=0.25 and --minutes=20,"),
        ("rsod_dense", {"width": 0.25, "steps": 9000}, "with --minutes=20 in place of --steps,"),
        ("fast", {"steps": 9000}, "with --minutes=20 in place of --steps,"),
    ],
)
def test_a_long_run_is_advised_only_what_would_shorten_it(preset, given, advice):
    assert advice in schedule.quicker_run(load_config(preset, **given))


def test_minutes_count_earlier_processes_and_keep_time_for_the_end(monkeypatch):
    monkeypatch.setattr(schedule.time, "monotonic", lambda: 1010.0)
    state = schedule.State(step=50, seconds=200, step_seconds=179)
    budget = schedule.Budget(load_config(minutes=10), 1, state, started=1000.0)
    budget.pace, budget.reserve = 1.0, 29.0
    assert (budget.time_left(), budget.progress(), budget.spent()) == (390, 1 / 3, False)
    budget.reserve = 389.5
    assert budget.spent()


@pytest.mark.parametrize("slow_step", [0, 2, 500])
def test_one_slow_step_does_not_end_a_timed_run(slow_step, monkeypatch):
    """XLA compiles again for a new count of boxes: here for 30 s, among steps of 30 ms."""
    clock, state = [0.0], schedule.State()
    monkeypatch.setattr(schedule.time, "monotonic", lambda: clock[0])
    budget = schedule.Budget(load_config(minutes=1), 1, state, started=0.0)
    while not budget.spent():
        clock[0] += (seconds := 30 if state.step == slow_step else 0.03)
        budget.count_step(seconds)
        budget.reserve, state.step = 50 * budget.pace, state.step + 1
    assert 58 < clock[0] < 60 and budget.progress() > 0.99


def one_update(config, batch, precision="float32"):
    keras.utils.set_random_seed(0)
    model = build_network(config, 2, precision)
    before = weights.get_arrays(model)
    figures = TrainStep(model, config)(*batch, 0.01)
    return figures, before, weights.get_arrays(model)


@pytest.fixture(scope="module")
def step_case(shapes):
    config = load_config(**TINY | {"anchors": "10x10,30x30", "batch_size": 2, "clip_norm": 1e6})
    return config, next(iter(batches(load_dataset(shapes).records, config)))


def test_accumulating_averages_the_parts(step_case):
    config, batch = step_case
    parts = dataclasses.replace(config, batch_size=1)
    singles = [
        one_update(parts, tf.nest.map_structure(lambda x, i=i: x[i : i + 1], batch)) for i in (0, 1)
    ]
    figures, _, after = one_update(dataclasses.replace(config, micro_batch=1), batch)
    assert figures["loss/total"] == pytest.approx(np.mean([s[0]["loss/total"] for s in singles]))
    for name in ("stem/kernel", "head16_bn/beta", "output32/bias"):
        np.testing.assert_allclose(
            after[name], (singles[0][2][name] + singles[1][2][name]) / 2, atol=1e-5
        )


def test_decay_acts_on_kernels_alone(step_case):
    config, batch = step_case
    _, before, plain = one_update(dataclasses.replace(config, weight_decay=0), batch)
    decayed = one_update(dataclasses.replace(config, weight_decay=0.5), batch)[2]
    for name in before:
        expected = -0.01 * 0.5 * before[name] * name.endswith("kernel")
        np.testing.assert_allclose(decayed[name] - plain[name], expected, atol=1e-5)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_gives_nearly_the_same_loss(step_case, precision):
    exact, mixed = (one_update(*step_case, p) for p in ("float32", precision))
    assert mixed[0]["loss/total"] == pytest.approx(exact[0]["loss/total"], rel=0.02)
    assert all(np.isfinite(array).all() for array in mixed[2].values())


def test_a_run_leaves_scores_a_report_and_summaries(fitted):
    assert json.loads((fitted / "report/metrics.json").read_text())["map50"] > 0.95
    page = (fitted / "report/report.html").read_text(encoding="utf-8")
    assert "&lt;b&gt;" in page and "<b>" not in page
    assert all((fitted / "report" / name).exists() for name in ("pr_curves.png", "samples.jpg"))
    assert len(list((fitted / "checkpoints").iterdir())) == 2
    assert {
        "loss/box", "loss/object", "loss/class", "paper_error/iou", "train/learning_rate",
        "train/gradient_norm", "train/boxes_without_anchor_per_image", "speed/images_per_second",
        "speed/share_waiting_for_input", "val/map50", "val_ap50/=1+1", "train/augmented_batch",
        "val/truth_and_detections",
    } <= {*EventAccumulator(str(fitted / "tensorboard")).Reload().Tags()["tensors"]}  # fmt: skip


@pytest.mark.parametrize(
    ("preset", "more"),
    [
        ("rsod_dense", {"steps": 200}),
        ("nwpu_repdarknet", {"steps": 200, "momentum": 0.9, "learning_rate": 0.0005}),
        ("yolov2", {"steps": 200}),
    ],
)
def test_each_family_fits_and_finds_again_after_export(preset, more, shapes, tmp_path):
    settings = SMALL | {"image_size": 64, "learning_rate": 0.002} | more
    trained = train(preset, data=shapes, workdir=tmp_path, **settings)
    assert trained["map50"] > 0.9
    assert_serves_the_same(tmp_path, tmp_path / "export/1", shapes / "images")


def test_a_finished_run_is_left_alone(fitted, shapes, capsys):
    before = contents(fitted)
    assert command("train", data=shapes, workdir=fitted, steps=500, **TINY) == 0
    assert "already finished" in capsys.readouterr().err and contents(fitted) == before


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"classes": "=1+1"}, "the classes"),
        ({"width": 0.25}, "--width"),
        ({"resplit": 0.5}, "images"),
    ],
)
def test_another_run_is_refused_the_folder(change, named, fitted, shapes):
    before = contents(fitted)
    with pytest.raises(UserError, match=named):
        train(data=shapes, workdir=fitted, steps=500, **TINY | change)
    assert contents(fitted) == before


def test_nan_stops_the_run_and_spoils_nothing(fitted, shapes, tmp_path, capsys):
    run = shutil.copytree(fitted, tmp_path / "run")
    (newest := max((run / "checkpoints").iterdir())).unlink()
    before = contents(run / "checkpoints"), (run / "best.safetensors").read_bytes()
    write(newest, b"damaged")
    with pytest.raises(UserError, match="NaN.*intact"):
        train(data=shapes, workdir=run, steps=5000, **TINY | {"learning_rate": 1e30})
    assert (contents(run / "checkpoints"), (run / "best.safetensors").read_bytes()) == before
    assert "Resuming from step 400" in capsys.readouterr().err


def test_an_unreadable_image_is_named_before_the_first_step(shapes, tmp_path, capsys):
    data = shutil.copytree(shapes, tmp_path / "data")
    write(data / "images/3.png", b"")
    train(data=data, workdir=tmp_path / "run", steps=1, **TINY)
    said = capsys.readouterr().err
    assert said.index("images/3.png (it is not") < said.index("Training ")


@pytest.mark.parametrize("same_classes", [True, False])
def test_init_from_a_run(same_classes, fitted):
    source = Run(fitted).spec()
    config = dataclasses.replace(Run(fitted).config(), init=str(fitted))
    model = build_network(config, 2)
    result = initial_weights.initialise(
        model, config, source.classes if same_classes else ("x", "y")
    )
    assert result.fresh == ([] if same_classes else ["output32", "output16"])
    np.testing.assert_array_equal(
        model.get_layer("stem").kernel, Run(fitted).weights()["stem/kernel"]
    )
