"""Kills, full disks and rivals. YOLO_RS_KILLS sets how many kills there are."""

import errno
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import pytest
import safetensors.numpy
import tensorflow as tf
from helpers import TINY, command, contents, flags
from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

from yolo_rs import machine
from yolo_rs.errors import UserError
from yolo_rs.runs import Run, read_arrays
from yolo_rs.training import validation
from yolo_rs.training.job import train
from yolo_rs.training.step import TrainStep

KILLS = int(os.environ.get("YOLO_RS_KILLS", 2))


def start(settings):
    arguments = [sys.executable, "-m", "yolo_rs.train", *flags(**settings)]
    return subprocess.Popen(arguments, stderr=subprocess.PIPE, stdout=subprocess.DEVNULL, text=True)


def read_until(process, *words):
    said = ""
    while not any(word in said for word in words):
        said += (line := process.stderr.readline())
        assert line, said
    return said


def test_a_run_that_is_killed_again_and_again_ends_as_an_unbroken_one(shapes, tmp_path):
    settings = TINY | {"data": shapes, "workdir": tmp_path, "steps": 500, "checkpoint_steps": 13}
    # Every kind of randomness is on, since a resumed run must draw the same numbers.
    settings |= {
        "flips": "all",
        "zoom": 1.3,
        "jitter": 0.1,
        "mosaic": 0.3,
        "hue": 0.1,
        "crop_size": 64,
    }
    random, run = np.random.default_rng(0), Run(tmp_path)
    with start(settings) as process:
        said = read_until(process, "This run will take")
        with pytest.raises(UserError, match="Another process"):
            train(**settings)
        process.send_signal(signal.SIGTERM)
        said += process.stderr.read()
    assert process.returncode == 130 and "Saved at step" in said
    assert "tensorflow" not in said.lower() and "WARNING" not in said

    for kill in range(KILLS):
        with start(settings) as process:
            said = read_until(process, "This run will take", "val mAP50", "already finished")
            assert "Resuming from step" in said or "already finished" in said
            if kill % 2:
                time.sleep(random.uniform(0, 0.6))
            else:  # In the middle of a save.
                while process.poll() is None and not any(run.checkpoints.glob(".partial-*")):
                    pass
            process.kill()
    assert command("train", **settings) == 0

    train(**settings | {"workdir": tmp_path / "unbroken"})
    ours, unbroken = (
        read_arrays(Run(f).final_weights)[0] for f in (tmp_path, tmp_path / "unbroken")
    )
    for name in unbroken:
        np.testing.assert_array_equal(ours[name], unbroken[name])
    assert not list(tmp_path.rglob(".partial-*")) and len(list(run.checkpoints.iterdir())) == 2
    events = [e for path in sorted(run.events.iterdir()) for e in EventFileLoader(str(path)).Load()]
    steps = [e.step for e in events for value in e.summary.value if value.tag == "loss/total"]
    assert steps == sorted(set(steps)) and set(steps) >= set(range(10, 501, 10))


def test_best_weights_never_come_before_a_checkpoint(shapes, tmp_path, monkeypatch):
    def killed(run, *_):
        raise SystemExit(len(list(run.checkpoints.iterdir())))

    monkeypatch.setattr(validation, "record", killed)
    with pytest.raises(SystemExit, match="1"):
        train(data=shapes, workdir=tmp_path, steps=101, **TINY | {"image_size": 32})


def test_a_full_disk_spoils_nothing_and_the_run_can_be_extended(
    fitted, shapes, tmp_path, monkeypatch, capsys
):
    run = shutil.copytree(fitted, tmp_path / "run")
    settings, before = (
        TINY | {"data": shapes, "workdir": run, "steps": 503},
        contents(run / "checkpoints"),
    )

    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(safetensors.numpy, "save", full)
        assert command("train", **settings) == 2
    assert "disk is full" in capsys.readouterr().err and contents(run / "checkpoints") == before
    assert command("train", **settings) == 0
    assert "Resuming from step 500" in capsys.readouterr().err
    assert (run / "export/1").is_dir() and (run / "export/2").is_dir()


def test_too_little_memory_names_the_flags_that_fit(shapes, tmp_path, monkeypatch):
    settings = TINY | {"data": shapes, "workdir": tmp_path, "steps": 1}
    with monkeypatch.context() as patch:
        patch.setattr(machine, "memory", lambda: 2_000_000)
        with pytest.raises(UserError, match="8 images at a time: add --micro_batch=[12],"):
            train(**settings)

    def exhausted(*_):
        raise tf.errors.ResourceExhaustedError(None, None, "OOM")

    monkeypatch.setattr(TrainStep, "_run", exhausted)
    with pytest.raises(UserError, match="Memory ran out.*--micro_batch=4"):
        train(**settings)
