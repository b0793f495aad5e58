"""python scripts/train_jax.py --config=NAME [--slice_minutes=9] [any flag of train]

Trains a preset on Keras's JAX backend, for a GPU machine without TensorFlow. The network,
augmentation, assignment, loss and schedule are the package's own, and the images stay on the
device. It stops after --slice_minutes with status 3, and the same command goes on. The run folder
is one that the other commands open, with the validation detections in detections.csv.
"""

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

from yolo_rs import command, console, files, runs
from yolo_rs.backend import keras
from yolo_rs.config import Config, load_config
from yolo_rs.errors import UserError
from yolo_rs.evaluation import scoring
from yolo_rs.inference import nms, outputs
from yolo_rs.inference.detector import Detector
from yolo_rs.networks import build_network, decoding, weights
from yolo_rs.options import option
from yolo_rs.pipeline import augment
from yolo_rs.pipeline.assign import assign
from yolo_rs.pipeline.source import Source
from yolo_rs.training import checkpoints, folder, losses, schedule, starting, validation
from yolo_rs.training.optimizers import make_optimizer
from yolo_rs.training.preparing import Job, prepare

UNFINISHED = 3
LOG_EVERY, VALIDATIONS = 50, 10


@dataclasses.dataclass(frozen=True)
class Flags(Config):
    slice_minutes: float = option(9.0, "Save and stop after this long.", 0)


def held(source: Source) -> augment.Sample:
    """Every training image on the device, with its boxes padded to one count."""
    images, boxes, classes = zip(*map(source.load, range(len(source.records))), strict=True)
    most = max(map(len, classes))
    boxes = tuple(np.pad(b, ((0, most - len(b)), (0, 0))) for b in boxes)
    classes = tuple(
        np.pad(c, (0, most - len(c)), constant_values=augment.UNTAUGHT) for c in classes
    )
    return augment.Sample(*(jnp.asarray(np.stack(x)) for x in (images, boxes, classes)))


def draws(source: Source, config: Config, step: int) -> tuple[Any, ...]:
    """What decides a batch: its images, their framing, and uniform numbers."""
    positions = range(step * config.batch_size, (step + 1) * config.batch_size)
    chosen = [
        [source.choose(p, part) for part in range(4 if config.mosaic else 1)] for p in positions
    ]
    fields = (np.array([[part[i] for part in row] for row in chosen]) for i in range(3))
    random = np.random.default_rng([config.seed, step, 2])
    return *fields, random.random((config.batch_size, 1 + augment.draws(4)), np.float32)


def example(config: Config, data: Any, indices: Any, focus: Any, bounds: Any, uniform: Any) -> Any:
    parts = [
        (jax.tree.map(lambda x, i=i: x[indices[i]], data), augment.Framing(focus[i], bounds[i]))
        for i in range(len(indices))
    ]
    sample = augment.augment(parts[:1], uniform[1:], config)
    if config.mosaic:
        more = 3 * len(sample.classes)
        classes = jnp.pad(sample.classes, (0, more), constant_values=augment.UNTAUGHT)
        single = augment.Sample(sample.image, jnp.pad(sample.boxes, ((0, more), (0, 0))), classes)
        pick = functools.partial(jnp.where, uniform[0] < config.mosaic)
        sample = jax.tree.map(pick, augment.augment(parts, uniform[1:], config), single)
    return sample.image, assign(sample.boxes, sample.classes, config)


def gradients(model: keras.Model, config: Config, trained: Any, fixed: Any, batch: Any) -> Any:
    """The batch-norm statistics after a batch, and the mean loss and gradients of its parts."""

    def loss(trained: Any, fixed: Any, images: Any, targets: Any) -> Any:
        raw, fixed = model.stateless_call(trained, fixed, decoding.to_input(images), training=True)
        terms = losses.detection_loss(decoding.flatten(raw, config), targets, config)
        return sum(terms[name] for name in losses.TERMS), fixed

    def part(fixed: Any, batch: Any) -> Any:
        (value, fixed), slopes = jax.value_and_grad(loss, has_aux=True)(trained, fixed, *batch)
        return fixed, (value, slopes)

    size = config.images_at_once(config.batch_size)
    parts = jax.tree.map(lambda x: x.reshape(-1, size, *x.shape[1:]), batch)
    fixed, results = jax.lax.scan(part, fixed, parts)
    return fixed, *jax.tree.map(lambda x: x.mean(axis=0), results)


def _detector(model: keras.Model, info: runs.ModelInfo) -> Detector:
    @jax.jit
    def candidates(trained: Any, fixed: Any, images: Any) -> Any:
        raw = model.stateless_call(trained, fixed, decoding.to_input(images), training=False)[0]
        return decoding.decode(raw, info.config)

    def run(images: Any, score: float) -> Any:
        groups = model.trainable_variables, model.non_trainable_variables
        found = map(np.asarray, candidates(*([v.value for v in g] for g in groups), images))
        return [nms.select(b, s, score, info.config.nms_iou) for b, s in zip(*found, strict=True)]

    return Detector(run, info)


def _finish(run: runs.Run, job: Job, model: keras.Model, state: schedule.State) -> None:
    runs.write_arrays(run.final_weights, weights.get_arrays(model))
    val, title = job.split.val, f"{job.title}: the final weights of a JAX run"
    found, _ = scoring.detect_all(_detector(model, job.info), val)
    with (run.folder / "detections.csv").open("w", encoding="utf-8", newline="") as file:
        outputs.write_csv(zip((r.name for r in val), found, strict=True), job.info.classes, file)
    folder.make_way_for_report(run)
    scores = scoring.score_detections(val, found, title, run.report, curves=state.history)
    files.write_json(run.history_file, state.history, indent=None)
    print(f"{title}: mAP50 {console.percent(scores['map50'])}")


def train(run: runs.Run, job: Job, deadline: float) -> int:
    config, classes = job.info.config, len(job.info.classes)
    auto = "float32" if jax.default_backend() == "cpu" else "bfloat16"
    keras.utils.set_random_seed(config.seed)
    model = build_network(config, classes, config.precision.replace("auto", auto), True)
    optimizer = make_optimizer(model, config)
    state, detector = starting.begin(run, job, model, optimizer), _detector(model, job.info)
    source, budget = Source(job.samples, config), schedule.Budget(config, classes, state, 0)
    data, groups = held(source), (model.trainable_variables, model.non_trainable_variables)
    variables = (*groups, optimizer.variables)
    rate_at = [v.name for v in optimizer.variables].index("learning_rate")

    @jax.jit
    def update(values: Any, data: Any, drawn: Any, rate: Any) -> Any:
        trained, fixed, own = values
        batch = jax.vmap(functools.partial(example, config, data))(*drawn)
        fixed, loss, slopes = gradients(model, config, trained, fixed, batch)
        own = [*own[:rate_at], jnp.asarray(rate, jnp.float32), *own[rate_at + 1 :]]
        trained, own = optimizer.stateless_apply(own, slopes, trained)
        return (trained, fixed, own), loss

    values, recent, stop = tuple([v.value for v in group] for group in variables), [], False
    while not (stop or budget.spent()):
        rate = schedule.learning_rate(config, classes, budget.progress())
        values, loss = update(values, data, draws(source, config, state.step), rate)
        state.step += 1
        recent.append(loss)
        validates = budget.spent() or state.step % max(LOG_EVERY, budget.steps // VALIDATIONS) == 0  # type: ignore[operator]
        stop = time.monotonic() > deadline
        if stop or validates or state.step % LOG_EVERY == 0:  # Only here does it wait for the GPU.
            if not np.isfinite(mean := float(np.mean(recent))):
                raise UserError(f"The loss turned NaN by step {state.step}: lower --learning_rate.")
            state.history.append({"step": state.step, "loss": mean})
            recent = []
        if stop or validates:
            for variable, value in zip(sum(variables, []), sum(values, []), strict=True):
                variable.assign(value)
            checkpoints.save(run.checkpoints, model, optimizer, state)
            if validates:
                found, _ = scoring.detect_all(detector, job.split.val)
                validation.record(
                    run, state, job.split.val, found, lambda: weights.get_arrays(model)
                )
                checkpoints.save(run.checkpoints, model, optimizer, state)
    if stop and not (budget.spent() and deadline + 30 > time.monotonic()):
        console.say(f"Saved at step {state.step:,}. The same command goes on from it.")
        return UNFINISHED
    _finish(run, job, model, state)
    return 0


def _main(given: dict[str, Any], _: list[str]) -> int:
    deadline = time.monotonic() + 60 * given.pop("slice_minutes", Flags.slice_minutes)
    config = load_config(**given)
    if config.minutes or config.precision == "float16":
        raise UserError("A JAX run goes by steps, in float32 or bfloat16: give --steps=N.")
    folder.check_place(config)
    run, job = runs.Run(config.run_folder), prepare(config)
    with folder.claim(run):
        if run.has_work() and folder.is_finished(run, job):
            console.say(f"{run.folder} is already finished.")
            return 0
        return train(run, job, deadline)


def main() -> int:
    return command.run(__doc__, Flags, _main, None)


if __name__ == "__main__":
    sys.exit(main())
