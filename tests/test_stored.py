"""Each folder in stored/ was written by the release that began its format, and must always open."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import yolo_rs
from yolo_rs import runs
from yolo_rs.networks import build_network, weights
from yolo_rs.training import checkpoints
from yolo_rs.training.job import train
from yolo_rs.training.optimizers import make_optimizer

STORED = sorted((Path(__file__).parent / "stored").iterdir())


def test_every_format_version_has_a_sample():
    versions = [json.loads((path / "run.json").read_text())["format_version"] for path in STORED]
    assert versions == list(range(1, runs.FORMAT_VERSION + 1))


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_run_and_its_exports_give_the_boxes_that_they_gave(folder, shapes):
    expected = json.loads((folder / "expected.json").read_text())
    for model in (folder, folder / "export", *folder.glob("litert")):
        found = yolo_rs.load(model)(shapes / "images/0.png")
        np.testing.assert_allclose(found.boxes, expected["boxes"], atol=0.05)
        np.testing.assert_allclose(found.scores, expected["scores"], atol=1e-3)
        assert found.labels.tolist() == expected["labels"]


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_checkpoint_restores_the_optimiser_too(folder):
    run = runs.Run(folder)
    model = build_network(run.config(), 2)
    optimizer = make_optimizer(model, run.config())
    assert (
        checkpoints.restore(run.checkpoints, model, optimizer).step == optimizer.iterations == 400
    )
    assert all(np.any(momentum) for momentum in optimizer.momentums)
    for name, array in weights.get_arrays(model).items():
        np.testing.assert_array_equal(array, run.weights()[name])


def test_version_1_still_sees_photographs_whole():
    detector = yolo_rs.load(STORED[0])
    calls, runner = [], detector.runner
    detector.runner = lambda images, score: calls.append(len(images)) or runner(images, score)
    detector(np.zeros((3000, 4000, 3), np.uint8))
    assert calls == [1]


@pytest.mark.parametrize("folder", STORED, ids=lambda folder: folder.name)
def test_a_stored_run_trains_on(folder, shapes, tmp_path, capsys):
    run = shutil.copytree(folder, tmp_path / "run", ignore=shutil.ignore_patterns("export"))
    # Another zlib gives the same images other bytes.
    split = (run / "split.json").read_text()
    for name, digest in json.loads(split)["train"].items():
        split = split.replace(digest, hashlib.sha1((shapes / name).read_bytes()).hexdigest())
    (run / "split.json").write_text(split)
    train(run / "settings.flags", data=shapes, workdir=run, steps=402, precision="float32")
    assert "Resuming from step 400" in capsys.readouterr().err
    assert runs.Run(run).spec().head == runs.Run(folder).spec().head


def test_an_export_holds_no_training_flag_and_ignores_unknown_keys(fitted):
    stored = json.loads((fitted / "export/1" / runs.EXPORT_FILE).read_text())
    assert "settings" not in stored and "learning_rate" not in json.dumps(stored)
    assert (
        runs.parse_spec(json.dumps(stored | {"later": 1}), "").head == runs.Run(fitted).spec().head
    )
