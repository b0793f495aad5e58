"""The training loop: its schedule, validation, checkpoints and stopping, for any backend."""

import math
import time
from typing import TYPE_CHECKING, Protocol

import numpy as np

from yolo_rs import console, machine, runs
from yolo_rs.backend import keras
from yolo_rs.errors import BadFile, UserError
from yolo_rs.evaluation import scoring
from yolo_rs.inference.detections import Detections
from yolo_rs.inference.detector import Detector
from yolo_rs.inference.runners import Runner
from yolo_rs.networks import weights
from yolo_rs.training import checkpoints, interrupts, validation
from yolo_rs.training.job_plan import Job
from yolo_rs.training.progress import Progress
from yolo_rs.training.schedule import Budget, State, int8_tries, learning_rate, quicker_run

if TYPE_CHECKING:
    from yolo_rs.training.summaries import Summaries

DONE = -1.0  # In place of a rate: there is nothing more to train.
SUMMARY_EVERY = 10  # Steps.
LONG_RUN = 3 * 3600  # Seconds.
# Training takes at least this many times as long as the validations between.
VALIDATION_GAP = 20


def _validation_in_steps(job: Job) -> float:
    """What one validation costs, from the rule that a forward pass is a third of an update."""
    config, pixels = job.config, 0.0
    for record in job.split.val:
        left, top, right, bottom = record.window
        scale = record.presentation(job.spec).scale
        # Tiles overlap, so they see the ground about twice.
        ground = 0 if scale is None else 2 * (right - left) * (bottom - top) * scale.prod()
        pixels += max(config.image_size**2, ground)
    return pixels / config.train_size**2 / config.batch_size / 3


class Engine(Protocol):
    """What computes the updates: TensorFlow in `session`, or JAX in `scripts/train_jax.py`."""

    runner: Runner  # It follows the model's weights.
    replicas: int

    @property
    def model(self) -> keras.Model: ...

    @property
    def optimizer(self) -> keras.Optimizer: ...

    def agree(self, rate: float, stop: bool) -> tuple[float, bool]:
        """Before each step: the rate, and whether any worker has been asked to stop."""

    def step(self, rate: float) -> dict[str, float]:
        """One update. Returns `loss/total`, the seconds `waited` for input, and more."""


class Loop:
    """Trains until the budget is spent, validating and saving on the way."""

    def __init__(
        self,
        run: runs.Run,
        job: Job,
        engine: Engine,
        state: State,
        started: float,
        summaries: "Summaries | None" = None,
    ) -> None:
        self.run, self.job, self.engine = run, job, engine
        self.config, self.state, self.summaries = job.config, state, summaries
        self.budget = Budget(self.config, len(job.spec.classes), state, started)
        self.detector = Detector(engine.runner, job.spec)
        self._first_step, self._unsaved = state.step, False
        self._validation_steps = _validation_in_steps(job) * engine.replicas
        self._recent: list[dict[str, float]] = []
        self._loss = math.nan
        self._compile_seconds = self._validation_seconds = 0.0
        self._saved_at = self._validated_at = self.budget.elapsed()

    def train(self, pause_at: float = math.inf) -> bool:
        """Returns whether it stopped before the end. Either way it has saved.

        It stops for Ctrl-C or SIGTERM, or after the step that ends past the time `pause_at`.
        """
        config, state, budget = self.config, self.state, self.budget
        with interrupts.deferred() as asked, Progress() as bar:
            while True:
                rate = learning_rate(config, len(self.job.spec.classes), budget.progress())
                pauses = state.step > self._first_step and time.monotonic() > pause_at
                rate, stop = self.engine.agree(
                    DONE if budget.spent() else rate, asked.is_set() or pauses
                )
                if stop or rate == DONE:
                    break
                self._step(rate, bar)
                validates = not budget.spent() and self._validation_is_due()
                if validates or state.step % SUMMARY_EVERY == 0:
                    self._summarise()
                if validates:
                    self.validate()
                overdue = budget.elapsed() - self._saved_at > 60 * config.checkpoint_minutes
                if validates or overdue or state.step % config.checkpoint_steps == 0:
                    self._save()
            if self._recent:
                self._summarise()
            self._save()
        if stop:
            console.say(f"Saved at step {state.step}. The same command goes on from it.")
        return stop

    def _step(self, rate: float, bar: Progress) -> None:
        state, budget, began = self.state, self.budget, time.monotonic()
        progress = budget.progress()
        try:
            figures = self.engine.step(rate)
        except BadFile:
            self._save()
            raise
        if not math.isfinite(figures["loss/total"]):
            raise self._diverged()
        state.step, self._unsaved = state.step + 1, True
        self._time_step(time.monotonic() - began)
        if state.step == self._first_step + 1:
            self._loss, figures["waited"] = figures["loss/total"], 0
        self._loss += 0.1 * (figures["loss/total"] - self._loss)
        self._recent.append(
            figures | {"seconds": time.monotonic() - began, "train/learning_rate": rate}
        )
        if budget.pace:
            speed = self.config.batch_size / budget.pace
            bar.update(progress, state.step, self._loss, speed, budget.time_left())

    def _time_step(self, seconds: float) -> None:
        """Keeps the pace and the time that the end of the run will take up to date."""
        budget, done = self.budget, self.state.step - self._first_step
        if done == 1:
            self._compile_seconds = seconds
        else:
            budget.count_step(seconds)
        # The final weights are scored, perhaps earlier and better ones too, and each int8 model.
        # The export and the report cost a little less than compiling did, and int8 a multiple.
        tries = int8_tries(self.config)
        passes, compilings = (2 if self.state.best_step else 1) + tries, 0.9 + 1.2 * tries**2
        budget.reserve = (
            1.1 * passes * self._validation_cost() + compilings * self._compile_seconds + 2
        )
        if done == 4:
            self._announce(budget.time_left())

    def _validation_cost(self) -> float:
        guess = self._validation_steps * self.budget.pace + 0.005 * len(self.job.split.val)
        return self._validation_seconds or guess

    def _announce(self, left: float) -> None:
        steps = (
            self.budget.steps or self.state.step + (left - self.budget.reserve) / self.budget.pace
        )
        console.say(f"This run will take about {console.duration(left)}, for {steps:,.0f} steps.")
        if left > LONG_RUN and not self.config.minutes:
            console.say(f"{quicker_run(self.config)} Ctrl-C saves and stops.")

    def _summarise(self) -> None:
        means = {name: float(np.mean([f[name] for f in self._recent])) for name in self._recent[0]}
        seconds, waited = means.pop("seconds"), means.pop("waited")
        means["speed/images_per_second"] = self.config.batch_size / seconds
        means["speed/share_waiting_for_input"] = waited / seconds
        means["speed/share_not_training"] = 1 - self.state.step_seconds / self.budget.elapsed()
        if in_use := machine.memory_in_use():
            means["speed/memory_gb"] = in_use / 1e9
        means["train/learning_rate"] = self._recent[-1]["train/learning_rate"]
        if self.summaries:
            self.summaries.scalars(means, self.state.step)
        self.state.history.append({"step": self.state.step, "loss": means["loss/total"]})
        self._recent = []

    def _validation_is_due(self) -> bool:
        """About ten times in a run, unless that would cost too much of its time."""
        if self.budget.steps:
            affordable = max(100, round(VALIDATION_GAP * self._validation_steps))
            longest = max(1000, self.config.checkpoint_steps)
            return self.state.step % max(affordable, min(self.budget.steps // 10, longest)) == 0
        whole = self.budget.elapsed() + self.budget.time_left()
        gap = max(min(whole / 10, 900), VALIDATION_GAP * self._validation_cost(), 20)
        near_end = self.budget.time_left() < self.budget.reserve + gap / 2
        return self.budget.elapsed() - self._validated_at > gap and not near_end

    def validate(self) -> list[Detections]:
        state, val, model = self.state, self.job.split.val, self.engine.model
        if not self.run.has_checkpoint():  # Best weights without one would be a dead end.
            self._save()
        self._unsaved = True
        self._check_weights()
        found, speed = scoring.detect_all(self.detector, val)
        self._validation_seconds = len(val) / speed
        scores = validation.record(
            self.run, state, self.job, found, lambda: weights.get_arrays(model)
        )
        if self.summaries:
            self.summaries.validation(scores, val, found, state.step)
        self._validated_at = self.budget.elapsed()
        return found

    def _save(self) -> None:
        if not self._unsaved:
            return
        self._check_weights()
        if self.summaries:
            self.summaries.flush()  # The curves must reach as far as the checkpoint does.
        self._saved_at = self.state.seconds = self.budget.elapsed()
        checkpoints.save(self.run.checkpoints, self.engine.model, self.engine.optimizer, self.state)
        self._unsaved = False

    def _check_weights(self) -> None:
        if not all(np.isfinite(w.numpy()).all() for w in self.engine.model.weights):
            raise self._diverged()

    def _diverged(self) -> UserError:
        kept = "The last checkpoint is intact" if self.run.has_checkpoint() else ""
        return UserError(
            f"The loss or the weights turned NaN or infinite by step {self.state.step + 1}. "
            f"{kept or 'Nothing was saved yet'}: run again with a lower --learning_rate."
        )
