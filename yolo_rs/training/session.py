"""Training on TensorFlow, in one process: building or resuming, updating, and finishing."""

import contextlib
import gc
import re
import time

from yolo_rs import backend, console, runs
from yolo_rs.architectures import NETWORKS
from yolo_rs.backend import keras, tf
from yolo_rs.errors import BadFile
from yolo_rs.inference.runners import Runner
from yolo_rs.inference.runners.network import NetworkRunner
from yolo_rs.networks import build, weights
from yolo_rs.pipeline.batches import batches
from yolo_rs.training import checkpoints, initial_weights, memory, workers
from yolo_rs.training.devices import Devices
from yolo_rs.training.finishing import finish
from yolo_rs.training.job_plan import Job
from yolo_rs.training.loop import Loop
from yolo_rs.training.schedule import State
from yolo_rs.training.step import TrainStep
from yolo_rs.training.summaries import Summaries


def _build(devices: Devices, job: Job) -> TrainStep:
    config = job.config
    on_cpu = config.precision == "auto" and not backend.GPUS
    precision = backend.choose_precision(
        NETWORKS[config.network].cpu_precision if on_cpu else config.precision
    )
    keras.utils.set_random_seed(config.seed)
    with devices.strategy.scope():
        model = build.for_training(job.spec, config, precision)
        update = TrainStep(model, config, devices.role.workers)
    memory.require(model, config, update.at_once)
    console.say(
        f"Training {config.name} ({config.network}, {model.count_params():,} parameters) on "
        f"{devices} in {precision}."
    )
    return update


class _Engine:
    """The loop's updates, from tf.data's batches on all the devices."""

    def __init__(
        self, update: TrainStep, devices: Devices, job: Job, state: State, summaries: Summaries
    ) -> None:
        self.model, self.optimizer, self.replicas = update.model, update.optimizer, devices.replicas
        self.runner: Runner = NetworkRunner(update.model, job.spec)
        self._update, self._devices, self._state, self._summaries = (
            update,
            devices,
            state,
            summaries,
        )
        self._spec = job.spec
        self._batches = iter(batches(job.samples, job.config, state.step, devices.role))

    def agree(self, rate: float, stop: bool) -> tuple[float, bool]:
        return workers.agree(self._devices, rate, stop)

    def step(self, rate: float) -> dict[str, float]:
        began = time.monotonic()
        try:
            images, targets = next(self._batches)
        except tf.errors.OpError as error:  # tf.data keeps only the text of Python's errors.
            if bad := re.search(r"BadFile: (.*) cannot be read: (.*)\.", error.message):
                raise BadFile(*bad.groups()) from None
            raise
        waited = time.monotonic() - began
        if self._summaries.wants_batch:
            self._summaries.batch(images, targets, self._spec, self._state.step + 1)
        return self._update(images, targets, rate) | {"waited": waited}


def lead(devices: Devices, job: Job, run: runs.Run, started: float) -> None:
    """Trains as the only worker, or as the chief."""
    workers.join(devices, job)
    update = _build(devices, job)
    state = initial_weights.begin(run, job, update.model, update.optimizer)
    console.say(f"Watch it with: tensorboard --logdir={run.events}")
    devices.from_chief([state.step])
    devices.share([*checkpoints.variables(update.model, update.optimizer).values()])
    with contextlib.closing(Summaries(run.events, state.step)) as summaries:
        engine = _Engine(update, devices, job, state, summaries)
        stopped = Loop(run, job, engine, state, started, summaries).train()
        if not stopped:
            runs.write_arrays(run.final_weights, weights.get_arrays(update.model))
            del update, engine
            gc.collect()
            finish(job, run, state, summaries)
    devices.add([0])
    if stopped:
        raise KeyboardInterrupt


def follow(devices: Devices, job: Job) -> None:
    if not workers.join(devices, job):
        console.say("The chief says that the run is already finished.")
    else:
        update = _build(devices, job)
        workers.follow(devices, job, update, int(devices.from_chief([0])[0]))


def dismiss(devices: Devices, job: Job) -> None:
    workers.join(devices, job, finished=True)
