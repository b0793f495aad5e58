"""The fast recipe, and the pretrained backbones."""

import json
import shutil
import subprocess
import sys

import huggingface_hub
import keras
import numpy as np
import pytest
import safetensors.numpy
from helpers import flags, picture, record, users_environment
from parity import assert_serves_the_same

import yolo_rs
from yolo_rs import recipes
from yolo_rs.config import load_config
from yolo_rs.datasets import auto_settings
from yolo_rs.errors import UserError
from yolo_rs.evaluation.scoring import evaluate
from yolo_rs.networks import build_network, pretrained
from yolo_rs.networks.backbones import resnet
from yolo_rs.networks.blocks import convolutions
from yolo_rs.pipeline.sampler import Sampler
from yolo_rs.runs import Run
from yolo_rs.training import checkpoints, finishing, initial_weights
from yolo_rs.training.job import train
from yolo_rs.training.optimizers import FineTuningAdam
from yolo_rs.training.schedule import State

FAST = load_config("fast", anchors="16x16,32x32,64x64,128x128")


@pytest.fixture(scope="module")
def timm_folder(tmp_path_factory):
    """Random ResNet-18 weights in timm's form. Each batch norm halves, and then adds 0.1."""
    random, stored = np.random.default_rng(0), {}
    for conv in convolutions(build_network(load_config("fast", network="resnet18"), 1))[:20]:
        name, shape = conv.name.replace("_", "."), np.array(conv.kernel.shape)[[3, 2, 0, 1]]
        stored[f"{name}.weight"] = random.normal(0, (4 / shape[1:].prod()) ** 0.5, shape)
        norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
        for key, value in {"weight": 1, "running_var": 4, "running_mean": 2, "bias": 1.1}.items():
            stored[f"{norm}.{key}"] = np.full(conv.filters, value)
    folder = tmp_path_factory.mktemp("timm")
    stored = {key: value.astype(np.float32) for key, value in stored.items()}
    safetensors.numpy.save_file(stored, folder / "model.safetensors")
    return folder


@pytest.mark.parametrize(("depth", "kernels"), [(18, 11_166_912), (50, 23_454_912)])
def test_backbones_have_the_published_size(depth, kernels):
    images = keras.Input((64, 64, 3))
    model = keras.Model(images, resnet.build(images, depth)[32])
    assert sum(np.prod(conv.kernel.shape) for conv in convolutions(model)) == kernels


def test_batch_norm_is_folded_on_loading(timm_folder):
    stored = safetensors.numpy.load_file(timm_folder / "model.safetensors")["layer2.0.conv1.weight"]
    arrays = resnet.read_weights(timm_folder / "model.safetensors")
    np.testing.assert_allclose(
        arrays["layer2_0_conv1/kernel"][0, 2, 5], stored[:, 5, 0, 2] / 2, 1e-5
    )
    np.testing.assert_allclose(arrays["layer2_0_downsample_0/bias"], 0.1, 1e-4)


def test_weights_that_cannot_be_had_or_do_not_fit_are_an_error(timm_folder, monkeypatch):
    def offline(*_, **__):
        raise ConnectionError

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(UserError, match="huggingface.co/nobody/nothing/.*--pretrained"):
        pretrained.find("nobody/nothing")
    config = load_config("fast", network="resnet50", pretrained=timm_folder)
    with pytest.raises(UserError, match="is no resnet50"):
        initial_weights.load_backbone(
            build_network(config, 1), config.model_spec(("a",)), config.pretrained
        )


@pytest.mark.parametrize(
    ("small", "large", "side", "size"),
    [(48, 100, 1024, 512), (48, 512, 1024, 416), (8, 100, 512, 1024), (600, 600, 1024, 128)],
)
def test_the_input_size_follows_the_objects(small, large, side, size):
    records = [record([[0, 0, small, small], [0, 0, large, large]], [0, 1], size=(side, side))]
    assert auto_settings.plan(FAST, records).config.image_size == size
    assert auto_settings.plan(load_config("fast", image_size=320), records).config.image_size == 320


@pytest.mark.parametrize(("outsize", "limit"), [(1, 1500), (10, 2090)])
def test_images_are_seen_whole_only_at_sizes_common_in_training(outsize, limit):
    sides = [1900] * outsize + [1000] * (40 - outsize)
    records = [record([[0, 0, 50, 50]], size=(side, side)) for side in sides]
    assert auto_settings.plan(FAST, records).imagery.whole_up_to == limit


def test_a_box_takes_its_four_nearest_cells_on_anchors_of_near_size():
    recipe = recipes.of(FAST)
    targets = recipe.assign(np.float32([[89, 39, 113, 63]]), np.int32([0]))  # Centred at (101, 51).
    chosen = recipe.coder.priors(256)[targets.slots.numpy()[targets.weights.numpy() > 0]]
    fine = {(x, y, 4) for x in (96, 100) for y in (48, 52)}
    assert {*map(tuple, chosen[:, [0, 1, 4]])} == fine | {
        (x, y, 8) for x in (96, 104) for y in (40, 48)
    }


def test_rare_classes_are_drawn_more_often(tmp_path):
    image = picture(tmp_path / "a.png")
    records = [record([[0, 0, 9, 9]], [int(i == 0)], image=image) for i in range(20)]
    source = Sampler(records, load_config("fast", balance=1, image_size=32))
    # Four crops in five are placed on an object, half of those on the rare class.
    assert np.mean([source.draw(i, 0)[2][0] for i in range(600)]) == pytest.approx(0.41, abs=0.06)


def test_shift_lets_a_crop_leave_the_image(tmp_path):
    records = [record([[0, 0, 9, 9]], size=(64, 64), image=picture(tmp_path / "a.png"))]
    config = load_config("fast", image_size=64, crop_size=32, shift=0.5)
    assert Sampler(records, config).choose(0, 0)[2].tolist() == [-16, -16, 80, 80]


def test_pretrained_filters_move_in_proportion_to_their_size():
    start = np.ones((1, 1, 4, 2), np.float32) * np.float32([0.01, 1])
    old, fresh = keras.Variable(start), keras.Variable(start)
    optimizer = FineTuningAdam([old], 0, 10)
    optimizer.learning_rate = 0.1
    optimizer.apply([keras.ops.ones(start.shape)] * 2, [old, fresh])
    np.testing.assert_allclose(start - old.numpy(), 0.1 * start, 1e-3)
    np.testing.assert_allclose(start - fresh.numpy(), 0.1, 1e-3)


def test_a_resnet_trains_scores_and_exports(timm_folder, shapes, tmp_path):
    settings = {"pretrained": timm_folder, "crop_size": 64, "batch_size": 4, "precision": "float32"}
    trained = train(
        "fast",
        network="resnet18",
        litert=False,
        data=shapes,
        workdir=tmp_path,
        steps=80,
        **settings,
    )
    assert trained["map50"] > 0.5
    assert_serves_the_same(tmp_path, tmp_path / "export/1", shapes / "images")
    before, after = (
        resnet.read_weights(timm_folder / "model.safetensors"),
        Run(tmp_path).weights(),
    )
    for name, frozen in (("layer1_1_conv2/kernel", True), ("layer2_0_conv1/kernel", False)):
        assert np.array_equal(before[name], after[name]) == frozen


def test_the_demo_learns_scenes_that_it_has_not_seen(tmp_path):
    settings = flags(config="demo", workdir=tmp_path, steps=450)
    line = [sys.executable, "-m", "yolo_rs.train", *settings]
    done = subprocess.run(line, env=users_environment(), capture_output=True, text=True)
    assert done.returncode == 0 and "are synthetic" in done.stderr, done.stderr
    assert "synthetic" in json.loads((tmp_path / "report/metrics.json").read_text())["title"]
    assert evaluate(tmp_path, tmp_path / "scenes", "test")["map50"] >= 0.9


def test_the_light_model_learns_and_then_detects_without_tensorflow(light, shapes):
    reported = json.loads((light / "report/metrics.json").read_text())
    assert reported["map50"] > 0.9
    assert evaluate(light, shapes, "all")["map50"] == pytest.approx(reported["map50"], abs=1e-3)
    assert_serves_the_same(light, light / "export/1", shapes / "images")
    code = "import sys; sys.modules['tensorflow'] = None; from yolo_rs.detect import main; main()"
    line = [sys.executable, "-c", code, f"--model={light}", shapes / "images/0.png"]
    assert len(subprocess.check_output(line).splitlines()) == 3


def test_a_run_keeps_float32_where_int8_costs_too_much(light, shapes, tmp_path, monkeypatch):
    monkeypatch.setattr(finishing, "INT8_MAY_COST", -2)
    run = shutil.copytree(light, tmp_path / "run")
    train(run / "settings.flags", workdir=run, steps=Run(run).config().steps + 1)
    image = shapes / "images/0.png"
    lite, plain = yolo_rs.load(run)(image), yolo_rs.load(run, "float32")(image)
    np.testing.assert_allclose(lite.boxes, plain.boxes, atol=0.01)


def test_a_checkpoint_with_moments_for_each_weight_is_restored(tmp_path):
    model = build_network(load_config("yolov3_tiny", width=0.03, image_size=32), 1)
    variables, random = model.trainable_variables, np.random.default_rng(0)
    gradients = [keras.ops.array(random.normal(size=v.shape), "float32") for v in variables]
    old, new = keras.optimizers.Adam(0.0, beta_2=0.99), FineTuningAdam([], 0, 1e9)
    old.apply(gradients, variables)
    checkpoints.save(tmp_path, model, old, State(1))
    new.build(variables)
    checkpoints.restore(tmp_path, model, new)
    flat = np.concatenate([np.ravel(gradient) for gradient in gradients])
    np.testing.assert_allclose(new.moments, [0.1 * flat, 0.01 * flat**2], rtol=1e-4)
