"""One sitting of a run on TensorFlow: building or restoring, training, and finishing."""

import contextlib
import gc

from yolo_rs import backend, console, files, runs
from yolo_rs.backend import keras
from yolo_rs.evaluation import scoring
from yolo_rs.exporting.saved_model import export
from yolo_rs.inference.detector import Detector
from yolo_rs.inference.runners.network import NetworkRunner
from yolo_rs.networks import build_network, weights
from yolo_rs.training import checkpoints, folder, following, memory, starting, validation
from yolo_rs.training.devices import Devices
from yolo_rs.training.loop import Loop
from yolo_rs.training.preparing import Job
from yolo_rs.training.schedule import State
from yolo_rs.training.step import TrainStep
from yolo_rs.training.summaries import Summaries


def _build(devices: Devices, job: Job) -> TrainStep:
    config = job.info.config
    precision = backend.choose_precision(config.precision)
    keras.utils.set_random_seed(config.seed)
    with devices.strategy.scope():
        model = build_network(config, len(job.info.classes), precision, bool(config.crop_size))
        update = TrainStep(model, config, devices.role.workers)
    memory.require(model, config, update.at_once)
    console.say(
        f"Training {config.name} ({model.count_params():,} parameters) on {devices} in {precision}."
    )
    return update


def _finish(job: Job, run: runs.Run, state: State, summaries: Summaries) -> None:
    """Scores the final weights as `evaluate` would, then reports on the best and exports them."""
    val, final = job.split.val, runs.read_arrays(run.final_weights)[0]

    def detect(network: keras.Model) -> tuple[list[scoring.Detections], float]:
        runner = NetworkRunner.folded(network, job.info.config, "auto")
        return scoring.detect_all(Detector(runner, job.info), val)

    network = weights.load_network(run, final)
    found, speed = detect(network)
    if not any(entry["step"] == state.step and "map50" in entry for entry in state.history):
        summaries.scalars(validation.record(run, state, val, found, lambda: final), state.step)
        summaries.detections(val, found, state.step)
    if state.best_step != state.step:
        console.say(f"Scoring the best weights, those of step {state.best_step:,}.")
        weights.transfer(run.weights(), network)
        found, speed = detect(network)
    summaries.flush()
    gc.collect()  # Graphs hold cycles, and the export needs their memory.
    console.say(f"SavedModel: {export(run.folder, run.export, network=network)}")
    folder.make_way_for_report(run)
    scoring.score_detections(
        val, found, job.title, run.report, speed=speed, curves=state.history, notes=job.notes
    )
    console.say(f"Report: {run.report / 'report.html'}")
    # This file comes last: it marks the run as finished.
    files.write_json(run.history_file, state.history, indent=None)


def lead(devices: Devices, job: Job, run: runs.Run, started: float) -> None:
    """Trains as the only worker, or as the chief."""
    following.join(devices, job)
    update = _build(devices, job)
    state = starting.begin(run, job, update.model, update.optimizer)
    console.say(f"Watch it with: tensorboard --logdir={run.events}")
    devices.from_chief([state.step])
    devices.share([*checkpoints.variables(update.model, update.optimizer).values()])
    with contextlib.closing(Summaries(run.events, state.step)) as summaries:
        stopped = Loop(run, job, update, devices, state, summaries, started).train()
        if not stopped:
            runs.write_arrays(run.final_weights, weights.get_arrays(update.model))
            del update
            gc.collect()
            _finish(job, run, state, summaries)
    devices.add([0])
    if stopped:
        raise KeyboardInterrupt


def follow(devices: Devices, job: Job) -> None:
    if not following.join(devices, job):
        console.say("The chief says that the run is already finished.")
    else:
        update = _build(devices, job)
        following.follow(devices, job, update, int(devices.from_chief([0])[0]))


def dismiss(devices: Devices, job: Job) -> None:
    following.join(devices, job, finished=True)
