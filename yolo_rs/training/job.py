"""A whole training run: from settings to a scored and exported model."""

import dataclasses
import gc
import json
import time
from pathlib import Path
from typing import Any

from yolo_rs import console, files, runs
from yolo_rs.config import Config, load_config
from yolo_rs.datasets import fitting, load_dataset, splits, summary
from yolo_rs.errors import UserError
from yolo_rs.training import folder


def _read_data(config: Config) -> tuple[runs.ModelInfo, splits.Split]:
    """The settings with all that depends on the data filled in, the classes, and the split."""
    dataset = load_dataset(config)
    if "labels_only" in dataset.notes:
        raise UserError(f"{dataset.root} holds labels but none of their images: add the images.")
    split = splits.choose(dataset, config)
    if config.dataset == "demo" and not config.data:
        console.say(f"The demo's scenes, in {dataset.root}, are synthetic: yolo_rs drew them.")
    config = fitting.with_image_size(config, split.train)
    for line in summary.sentences(summary.summarise(dataset, split, config.image_size)):
        console.say(line)
    for name, records in (("training", split.train), ("validation", split.val)):
        if not any(len(record.boxes) for record in records):
            raise UserError(
                f"The {name} images hold no box: add labels, or cut anew with --resplit."
            )
    return runs.ModelInfo(fitting.with_anchors(config, split.train), dataset.classes), split


def _fit(run: runs.Run, info: runs.ModelInfo, split: splits.Split, started: float) -> None:
    # TensorFlow takes seconds to import, so every check that can do without it has come first.
    from yolo_rs import backend  # isort: skip
    import keras

    from yolo_rs.evaluation.scoring import score_model
    from yolo_rs.exporting.saved_model import export
    from yolo_rs.inference.loading import load
    from yolo_rs.networks import build_network, weights
    from yolo_rs.training import checkpoints, loop, schedule, starting, step

    config = info.config
    precision = backend.choose_precision(config.precision)
    keras.utils.set_random_seed(config.seed)
    model = build_network(config, len(info.classes), precision, any_size=bool(config.crop_size))
    console.say(
        f"Training {config.name} ({model.count_params():,} parameters) on the "
        f"{backend.device_name()} in {precision}. Watch it with: tensorboard --logdir={run.events}"
    )
    update = step.TrainStep(model, config)
    if state := checkpoints.restore(run.checkpoints, model, update.optimizer):
        console.say(f"Resuming from step {state.step:,}.")
    else:
        state = schedule.State()
        if config.init:
            starting.initialise(model, info)
        elif config.is_resnet:
            starting.load_backbone(model, config)
    run.create(info)
    splits.store(split, run.split_file)
    run.history_file.unlink(missing_ok=True)
    loop.Loop(run, split, update, state, started).train()

    runs.write_arrays(run.final_weights, weights.get_arrays(model))
    del model, update
    gc.collect()  # Graphs hold cycles, and the export needs their memory.
    console.say(f"Scoring and exporting the best weights, those of step {state.best_step:,}.")
    console.say(f"SavedModel: {export(run.folder, run.export)}")
    gc.collect()
    synthetic = "synthetic " if config.dataset == "demo" and not config.data else ""
    title = f"{config.name} on {synthetic}validation images"
    score_model(load(run.folder), split.val, title, run.report, history=state.history)
    console.say(f"Report: {run.report / 'report.html'}")
    # This file comes last: it marks the run as finished.
    files.write_json(run.history_file, state.history, indent=None)


def run_training(config: Config, started: float) -> dict[str, Any]:
    """`started` is the `time.monotonic()` from which --minutes counts."""
    run = runs.Run(config.run_folder)
    folder.check_place(config)
    if config.init and not folder.has_work(run) and not Path(config.init).expanduser().exists():
        raise UserError(f"--init={config.init} does not exist: name a run or a .weights file.")
    info, split = _read_data(config)
    if folder.has_work(run) and folder.is_finished(run, info, split):
        console.say(f"{run.folder} is already finished. To train again, give another --workdir.")
    else:
        _fit(run, info, split, started)
    metrics_file = run.report / "metrics.json"
    return json.loads(metrics_file.read_bytes()) if metrics_file.exists() else {}


def train(config: Config | files.PathLike = "demo", **settings: Any) -> dict[str, Any]:
    """Trains a preset, a flagfile or a `Config`, and returns the metrics of its best weights.

    Keyword arguments are the command's flags: `train("rsod_dense", width=0.25, minutes=20)`.
    """
    if isinstance(config, Config):
        return run_training(dataclasses.replace(config, **settings), time.monotonic())
    return run_training(load_config(config, **settings), time.monotonic())
