"""Several devices and workers, XLA, and JAX."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from helpers import SMALL, TINY, flags
from test_long_runs import read_until

from yolo_rs import backend
from yolo_rs.config import load_config
from yolo_rs.datasets import load_dataset
from yolo_rs.errors import UserError
from yolo_rs.evaluation.scoring import evaluate
from yolo_rs.networks import build_network, weights
from yolo_rs.pipeline import batches
from yolo_rs.runs import Run, read_arrays, write_arrays
from yolo_rs.training import cluster
from yolo_rs.training.job import train
from yolo_rs.training.step import TrainStep

HERE = Path(__file__).parent


def python(*arguments, status=0, **more):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, **more
    )
    assert done.returncode == status, done.stderr[-3000:]
    return done


def test_two_devices_make_the_update_of_one(shapes):
    python(HERE / "on_two_devices.py", shapes)


def test_workers_read_their_own_parts_of_the_same_batches(shapes):
    records, config = load_dataset(shapes).records, load_config("rsod_dense", image_size=32)
    whole, *parts = (
        next(iter(batches.batches(records, config, 3, shard)))[0]
        for shard in [(0, 1), (0, 2), (1, 2)]
    )
    np.testing.assert_array_equal(np.concatenate(parts), whole)


def start_workers(settings, place):
    with socket.create_server(("127.0.0.1", 0)) as a, socket.create_server(("127.0.0.1", 0)) as b:
        addresses = [f"127.0.0.1:{server.getsockname()[1]}" for server in (a, b)]
    workers = []
    for index in range(2):
        task = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
        (place / str(index)).mkdir(exist_ok=True)  # They share no disk.
        workers.append(
            subprocess.Popen(
                [sys.executable, "-m", "yolo_rs.train", *flags(**settings, workdir="run")],
                env=os.environ | {"TF_CONFIG": json.dumps(task)},
                cwd=place / str(index),
                stdout=subprocess.DEVNULL,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
    return workers


def test_two_workers_go_on_after_one_is_killed_and_match_one_device(shapes, tmp_path):
    settings = TINY | {"data": shapes, "steps": 12, "micro_batch": 4, "checkpoint_steps": 1}
    settings |= {"learning_rate": 1e-4}
    workers = start_workers(settings, tmp_path)
    try:
        read_until(workers[0], "This run will take")
        workers[1].kill()
        assert "Another worker has stopped" in workers[0].communicate(timeout=120)[1]
        workers += start_workers(settings, tmp_path)
        said = [worker.communicate(timeout=180)[1] for worker in workers[2:]]
    finally:
        for worker in workers:
            worker.kill()
    assert [worker.returncode for worker in workers[2:]] == [0, 0], said
    assert "Resuming from step" in said[0] and not list((tmp_path / "1").iterdir())
    train(workdir=tmp_path / "alone", **settings)
    two, one = (read_arrays(Run(tmp_path / name).final_weights)[0] for name in ("0/run", "alone"))
    for name in (name for name in one if "moving" not in name):
        np.testing.assert_allclose(two[name], one[name], atol=1e-4)
    assert np.abs(one["output32/bias"][:4]).max() > 5e-4


def test_a_gpu_that_tensorflow_cannot_use_is_named(monkeypatch):
    monkeypatch.setattr(backend, "GPUS", [])
    monkeypatch.setattr(backend.shutil, "which", lambda name: f"/usr/bin/{name}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert "CUDA" in backend.unused_gpu()
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert backend.unused_gpu() is None


def test_only_the_backend_asks_for_xla_and_not_where_there_is_none(monkeypatch):
    asking = [
        p.name for p in HERE.parent.glob("yolo_rs/**/*.py") if "jit_compile=True" in p.read_text()
    ]
    assert not asking
    for has_xla in (True, False):  # As under tensorflow-metal.
        monkeypatch.setattr(backend, "HAS_XLA", has_xla)
        definition = backend.compiled(tf.square).get_concrete_function(1.0).function_def
        assert definition.attr["_XlaMustCompile"].b == has_xla


def test_a_bad_tf_config_is_explained(monkeypatch):
    monkeypatch.setenv("TF_CONFIG", '{"cluster": {"worker": ["a:1"]}, "task": {"type": "ps"}}')
    with pytest.raises(UserError, match="TF_CONFIG does not name"):
        cluster.role()


@pytest.mark.parametrize("recipe", ["xu_wu", "yolov3", "yolov4", "fast"])
def test_every_recipe_compiles_under_xla_for_few_box_counts(recipe, shapes, tmp_path):
    lines = f"--flagfile=parts/{recipe}_recipe.flags\n--network=yolov3_tiny"
    (tmp_path / "a.flags").write_text(lines)
    small = {"width": 0.03, "image_size": 32, "batch_size": 2}
    small["micro_batch"] = 1 if recipe == "yolov4" else 2  # That recipe accumulates.
    config = load_config(tmp_path / "a.flags", anchors="8x8,16x16", **small)
    images, targets = next(iter(batches.batches(load_dataset(shapes).records, config)))
    assert np.isfinite(
        TrainStep(build_network(config, 2), config, xla=True)(images, targets, 1e-3)["loss/total"]
    )

    def padded(count):
        many = tf.nest.map_structure(lambda x: tf.gather(x, [0] * count, axis=1), targets)
        return batches.pad_boxes(images, many)[1].classes.shape[1]

    assert {*map(padded, (1, 50, 128, 129, 700, 1024))} == {128, 1024}


ON_JAX = """
import sys
sys.modules["tensorflow"] = None
sys.path.insert(0, sys.argv.pop(1))
import train_jax
"""
ONE_STEP = """
from pathlib import Path
from yolo_rs import runs
from yolo_rs.recipes.assignment import Targets
config = train_jax.load_config(sys.argv[1] + "/a.flags")
stored = runs.read_arrays(Path(sys.argv[1], "in"))[0]
model = train_jax.build.build_network(config, 2)
train_jax.weights.transfer(stored, model)
values = ([v.value for v in g] for g in (model.trainable_variables, model.non_trainable_variables))
batch = stored["images"], Targets(*(stored[name] for name in Targets._fields))
compiled = train_jax.jax.jit(lambda *arrays: train_jax.gradients(model, config, *arrays))
_, loss, derivatives = compiled(*values, batch)
derivatives = {str(i): train_jax.np.asarray(derivative) for i, derivative in enumerate(derivatives)}
runs.write_arrays(Path(sys.argv[1], "out"), derivatives, float(loss))
"""


def test_one_step_on_jax_has_tensorflows_loss_and_gradients(shapes, tmp_path):
    settings = SMALL | {"network": "yolov3_tiny", "anchors": "10x10,30x30", "loss": "giou"}
    (tmp_path / "a.flags").write_text("\n".join(flags(**settings)))
    config = load_config(tmp_path / "a.flags")
    images, targets = next(iter(batches.batches(load_dataset(shapes).records, config)))
    model = build_network(config, 2)
    batch = {name: x.numpy() for name, x in (targets._asdict() | {"images": images}).items()}
    write_arrays(tmp_path / "in", weights.get_arrays(model) | batch)
    python("-c", ON_JAX + ONE_STEP, HERE.parent / "scripts", tmp_path)
    theirs, loss = read_arrays(tmp_path / "out")
    figures, ours = TrainStep(model, config).gradients(images, targets)
    assert loss == pytest.approx(float(figures["loss/total"]), rel=1e-4)
    for i, derivative in enumerate(ours):  # The backends break ties in pooling differently.
        assert (
            np.linalg.norm(theirs[str(i)] - derivative) <= 0.03 * np.linalg.norm(derivative) + 1e-5
        )


def test_a_jax_run_goes_on_in_slices_and_opens_in_tensorflow(
    shapes, tmp_path, tmp_path_factory, monkeypatch
):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path_factory.mktemp("compiled")))
    settings = TINY | {
        "data": shapes,
        "workdir": tmp_path,
        "steps": 150,
        "image_size": 64,
        "mosaic": 0.1,
    }
    arguments = [
        "-c",
        ON_JAX + "sys.exit(train_jax.main())",
        HERE.parent / "scripts",
        *flags(**settings),
    ]
    python(*arguments, "--slice_minutes=0", status=3)
    assert "Resuming from step 1." in python(*arguments).stderr
    scores = json.loads((tmp_path / "report/metrics.json").read_text())
    assert "JAX" in scores["title"] and (tmp_path / "detections.csv").stat().st_size > 100
    ours = evaluate(tmp_path, shapes)["map50"]
    assert ours > 0.5 and ours >= scores["map50"] - 0.02
