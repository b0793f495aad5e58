import os
import shutil
from pathlib import Path

import blobs
import filelock
import pytest
from helpers import TINY, command, write_shapes
from hypothesis import settings

from yolo_rs import backend  # Before any test imports TensorFlow.
from yolo_rs.errors import UserError
from yolo_rs.inference import loading
from yolo_rs.networks import pretrained
from yolo_rs.networks.backbones import mobilenet
from yolo_rs.training.job import train

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real():
    """The folder of real data sets, which are not ours to ship."""
    if not os.environ.get("YOLO_RS_DATA"):
        pytest.skip("YOLO_RS_DATA is not set")
    root = Path(os.environ["YOLO_RS_DATA"]).resolve()

    def find(name):
        if not (root / name).exists():
            pytest.skip(f"{name} is not in YOLO_RS_DATA")
        return root / name

    return find


@pytest.fixture(scope="session")
def shared(tmp_path_factory, worker_id):
    """Gives a folder that `fill` has filled, once for all of pytest's workers."""
    own = tmp_path_factory.getbasetemp()
    root = own if worker_id == "master" else own.parent

    def folder(name, fill):
        path, done = root / "shared" / name, root / f"{name}.done"
        with filelock.FileLock(root / f"{name}.lock"):
            if not done.exists():
                shutil.rmtree(path, ignore_errors=True)  # What a worker that failed has left.
                fill(path)
                done.touch()
        return path

    return folder


@pytest.fixture(scope="session")
def shapes(shared):
    """Eight drawn images that are both the training and the validation split."""
    return shared("données 机场", write_shapes)


@pytest.fixture(scope="session")
def fitted(shapes, shared):
    """A run that has learnt `shapes`. Tests must not change it."""
    return shared("fitted", lambda folder: train(data=shapes, workdir=folder, steps=500, **TINY))


@pytest.fixture(scope="session")
def imagenet():
    """The light model's pretrained weights, which are fetched once."""
    try:
        return pretrained.find(mobilenet.hub_name())
    except UserError as error:
        pytest.skip(str(error))


@pytest.fixture(scope="session")
def light(shapes, imagenet, shared):
    """A run of `fast` that has learnt `shapes`. Tests must not change it."""
    settings = {"data": shapes, "steps": 200, "crop_size": 96, "batch_size": 4}
    return shared("light", lambda folder: train("fast", workdir=folder, **settings))


@pytest.fixture(scope="session")
def served(fitted):
    return backend.tf.saved_model.load(str(fitted / "export/1"))


@pytest.fixture
def detect(monkeypatch):
    """The command, with the stand-in for a model."""
    monkeypatch.setattr(loading, "load", lambda *_: blobs.detector())
    return lambda *places, **flags: command("detect", *places, **flags)
