"""python scripts/train_jax.py --config=NAME [--slice_minutes=9] [any flag of train]

Trains a preset on Keras's JAX backend, for a GPU machine without TensorFlow. The network,
augmentation, assignment, loss and training loop are the package's own, and the images stay on the
device. It stops after --slice_minutes with status 3, and the same command goes on. The run folder
is one that the other commands open, with the validation detections in detections.csv.
"""

import concurrent.futures
import dataclasses
import functools
import os
import sys
import time
from typing import Any

os.environ["KERAS_BACKEND"] = "jax"

import jax
import jax.numpy as jnp
import numpy as np

from yolo_rs import command, console, files, recipes, runs
from yolo_rs.backend import keras
from yolo_rs.config import Config, load_config
from yolo_rs.errors import UserError
from yolo_rs.evaluation.figures import score_detections
from yolo_rs.geometry import nms
from yolo_rs.inference import outputs
from yolo_rs.inference.runners import BATCH, Runner
from yolo_rs.networks import build, weights
from yolo_rs.options import option
from yolo_rs.pipeline import augment
from yolo_rs.pipeline.sampler import Sampler
from yolo_rs.recipes.assignment import IGNORED
from yolo_rs.training import initial_weights, resume, validation
from yolo_rs.training.job_plan import Job, prepare
from yolo_rs.training.loop import Loop
from yolo_rs.training.optimizers import make_optimizer

UNFINISHED = 3


@dataclasses.dataclass(frozen=True)
class Flags(Config):
    slice_minutes: float = option(9.0, "Save and stop after this long.", 0)


def held(sampler: Sampler) -> augment.Sample:
    """Every training image on the device, with its boxes padded to one count."""
    with concurrent.futures.ThreadPoolExecutor() as pool:
        samples = pool.map(sampler.load, range(len(sampler.records)))
        images, boxes, classes = zip(*samples, strict=True)
    most = max(map(len, classes))
    boxes = tuple(np.pad(b, ((0, most - len(b)), (0, 0))) for b in boxes)
    classes = tuple(np.pad(c, (0, most - len(c)), constant_values=IGNORED) for c in classes)
    return augment.Sample(*(jnp.asarray(np.stack(x)) for x in (images, boxes, classes)))


def draws(sampler: Sampler, config: Config, step: int) -> tuple[Any, ...]:
    """What decides a batch: its images, their framing, and uniform numbers."""
    random = np.random.default_rng([config.seed, step, 2])
    uniform = random.random((config.batch_size, 1 + augment.draws(4)), np.float32)
    chosen = []
    for position, is_mosaic in enumerate(uniform[:, 0] < config.mosaic, step * config.batch_size):
        parts = [sampler.choose(position, part) for part in range(4 if is_mosaic else 1)]
        chosen.append(parts * (4 // len(parts) if config.mosaic else 1))
    return *(np.array([[part[i] for part in row] for row in chosen]) for i in range(4)), uniform


def example(config: Config, data: Any, indices: Any, *drawn: Any) -> Any:
    *framing, uniform = drawn
    parts = [
        (
            jax.tree.map(lambda x, i=i: x[indices[i]], data),
            augment.Framing(*(x[i] for x in framing)),
        )
        for i in range(len(indices))
    ]
    settings = augment.Settings.of(config)
    sample = augment.augment(parts[:1], uniform[1:], settings)
    if config.mosaic:
        more = 3 * len(sample.classes)
        classes = jnp.pad(sample.classes, (0, more), constant_values=IGNORED)
        single = augment.Sample(sample.image, jnp.pad(sample.boxes, ((0, more), (0, 0))), classes)
        pick = functools.partial(jnp.where, uniform[0] < config.mosaic)
        sample = jax.tree.map(pick, augment.augment(parts, uniform[1:], settings), single)
    return sample.image, recipes.of(config).assign(sample.boxes, sample.classes)


def gradients(model: keras.Model, config: Config, trained: Any, fixed: Any, batch: Any) -> Any:
    """The batch-norm statistics after a batch, and the mean loss and gradients of its parts."""

    def loss(trained: Any, fixed: Any, images: Any, targets: Any) -> Any:
        raw, fixed = model.stateless_call(trained, fixed, build.to_input(images), training=True)
        recipe = recipes.of(config)
        return recipes.figures(recipe, recipe.coder.flatten(raw), targets)["loss/total"], fixed

    def part(fixed: Any, batch: Any) -> Any:
        (value, fixed), derivatives = jax.value_and_grad(loss, has_aux=True)(trained, fixed, *batch)
        return fixed, (value, derivatives)

    size = config.images_at_once(config.batch_size)
    if size == config.batch_size:
        fixed, results = part(fixed, batch)
        return fixed, *results
    parts = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), batch)
    fixed, results = jax.lax.scan(part, fixed, parts)
    return fixed, *jax.tree.map(lambda x: x.mean(axis=0), results)


class Engine:
    """The package's loop calls this for its updates.

    Between steps the weights stay in plain arrays, since assigning them to Keras's variables takes
    longer than a step on a fast GPU. Asking for `model` or `optimizer` brings those up to date.
    """

    replicas = 1

    def __init__(self, model: keras.Model, optimizer: keras.Optimizer, job: Job, step: int) -> None:
        self._model, self._optimizer, self._job, self._step = model, optimizer, job, step
        self._groups = model.trainable_variables, model.non_trainable_variables, optimizer.variables
        self._values = [[jnp.array(variable.value) for variable in group] for group in self._groups]
        self._sampler = Sampler(job.samples, job.config)
        self._data, self._assigned_at = held(self._sampler), step
        self._loss: Any = None
        self._update = jax.jit(self._updated, donate_argnums=0)
        self._candidates = jax.jit(self._decoded)
        self.runner: Runner = self._detect

    def _assign(self) -> None:
        if self._assigned_at != self._step:
            for variable, value in zip(sum(self._groups, []), sum(self._values, []), strict=True):
                variable.assign(jnp.array(value))  # A copy, as the next step reuses the memory.
            self._assigned_at = self._step

    @property
    def model(self) -> keras.Model:
        self._assign()
        return self._model

    @property
    def optimizer(self) -> keras.Optimizer:
        self._assign()
        return self._optimizer

    def _updated(self, values: Any, rate: Any, data: Any, drawn: Any) -> Any:
        (trained, fixed, own), config, optimizer = values, self._job.config, self._optimizer
        # By default a GPU multiplies matrices with too few digits for pixel coordinates.
        with jax.default_matmul_precision("highest"):
            batch = jax.vmap(functools.partial(example, config, data))(*drawn)
        fixed, loss, derivatives = gradients(self._model, config, trained, fixed, batch)
        pairs = zip(optimizer.variables, own, strict=True)
        own = [rate if variable.name == "learning_rate" else value for variable, value in pairs]
        trained, own = optimizer.stateless_apply(own, derivatives, trained)
        return [trained, fixed, own], loss

    def agree(self, rate: float, stop: bool) -> tuple[float, bool]:
        return rate, stop

    def step(self, rate: float) -> dict[str, float]:
        """Gives the loss of the step before, so that the device never waits for Python."""
        drawn, earlier = draws(self._sampler, self._job.config, self._step), self._loss
        self._values, self._loss = self._update(self._values, np.float32(rate), self._data, drawn)
        self._step += 1
        return {"loss/total": float(self._loss if earlier is None else earlier), "waited": 0.0}

    def _decoded(self, trained: Any, fixed: Any, images: Any) -> Any:
        spec = self._job.spec
        raw = self._model.stateless_call(trained, fixed, build.to_input(images), training=False)[0]
        return build.coder_for(spec.head).decode(raw, spec.image_size)

    def _detect(self, images: Any, score: float) -> Any:
        # Each size of batch would be compiled anew.
        padded = np.pad(images, [(0, -len(images) % BATCH), (0, 0), (0, 0), (0, 0)])
        found = (np.asarray(x)[: len(images)] for x in self._candidates(*self._values[:2], padded))
        return [
            nms.select(b, s, score, self._job.spec.nms_iou) for b, s in zip(*found, strict=True)
        ]


def _finish(loop: Loop) -> None:
    run, job, curves = loop.run, loop.job, loop.state.history
    runs.write_arrays(run.final_weights, weights.get_arrays(loop.engine.model))
    val, title = job.split.val, f"{job.title}: the final weights of a JAX run"
    found = loop.validate()
    with run.detections_file.open("w", encoding="utf-8", newline="") as file:
        outputs.write_csv(zip((r.name for r in val), found, strict=True), job.spec, file)
    if loop.state.best_step == loop.state.step:  # Thresholds are for the best weights.
        run.create(validation.with_thresholds(job, found), job.config)
    resume.make_way_for_report(run)
    scores = score_detections(val, found, title, run.report, curves=curves, notes=job.notes)
    files.write_json(run.history_file, curves, indent=None)
    print(f"{title}: mAP50 {console.percent(scores['map50'])}")


def train(run: runs.Run, job: Job, started: float, pause_at: float) -> int:
    auto = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    keras.utils.set_random_seed(job.config.seed)
    model = build.for_training(job.spec, job.config, job.config.precision.replace("auto", auto))
    optimizer = make_optimizer(model, job.config)
    state = initial_weights.begin(run, job, model, optimizer)
    loop = Loop(run, job, Engine(model, optimizer, job, state.step), state, started)
    if loop.train(pause_at):
        return UNFINISHED
    _finish(loop)
    return 0


def _main(given: dict[str, Any], _: list[str]) -> int:
    started = time.monotonic()
    pause_at = started + 60 * given.pop("slice_minutes", Flags.slice_minutes)
    config = load_config(**given)
    if config.precision == "float16":
        raise UserError("A JAX run has no loss scaling: give --precision=bfloat16 or float32.")
    resume.check_place(config)
    run, job = runs.Run(config.run_folder), prepare(config)
    with resume.claim(run):
        if run.has_work() and resume.is_finished(run, job):
            console.say(f"{run.folder} is already finished.")
            return 0
        return train(run, job, started, pause_at)


def main() -> int:
    return command.run(__doc__, Flags, _main, None)


if __name__ == "__main__":
    sys.exit(main())
