"""The training loop."""

import math
import time
from collections.abc import Iterator

import numpy as np

from yolo_rs import console, machine, runs
from yolo_rs.backend import tf
from yolo_rs.errors import UserError
from yolo_rs.evaluation import scoring
from yolo_rs.inference.detector import Detector
from yolo_rs.inference.runners.network import NetworkRunner
from yolo_rs.networks import weights
from yolo_rs.pipeline.assign import Targets
from yolo_rs.pipeline.batches import batches
from yolo_rs.training import checkpoints, following, interrupts, validation
from yolo_rs.training.devices import Devices
from yolo_rs.training.preparing import Job
from yolo_rs.training.progress import Progress
from yolo_rs.training.schedule import Budget, State, learning_rate
from yolo_rs.training.step import TrainStep
from yolo_rs.training.summaries import Summaries

SUMMARY_EVERY = 10  # Steps.
LONG_RUN = 3 * 3600  # Seconds.
# Training takes at least this many times as long as the validations between.
VALIDATION_GAP = 20


def _validation_in_steps(job: Job) -> float:
    """What one validation costs, from the rule that a forward pass is a third of an update."""
    config, pixels = job.info.config, 0.0
    for record in job.split.val:
        left, top, right, bottom = record.window
        scale = record.presentation(job.info).scale
        # Tiles overlap, so they see the ground about twice.
        ground = 0 if scale is None else 2 * (right - left) * (bottom - top) * scale.prod()
        pixels += max(config.image_size**2, ground)
    return pixels / config.train_size**2 / config.batch_size / 3


class Loop:
    """Trains until the budget is spent, validating and saving on the way."""

    def __init__(
        self,
        run: runs.Run,
        job: Job,
        update: TrainStep,
        devices: Devices,
        state: State,
        summaries: Summaries,
        started: float,
    ) -> None:
        self.run, self.job, self.update, self.devices = run, job, update, devices
        self.config, self.state, self.summaries = update.config, state, summaries
        self.budget = Budget(self.config, len(job.info.classes), state, started)
        self.detector = Detector(NetworkRunner(update.model, self.config), job.info)
        self._first_step, self._unsaved = state.step, False
        self._validation_steps = _validation_in_steps(job) * devices.replicas
        self._recent: list[dict[str, float]] = []
        self._loss = math.nan
        self._compile_seconds = self._validation_seconds = 0.0
        self._saved_at = self._validated_at = self.budget.elapsed()

    def train(self) -> bool:
        """Returns whether it was stopped before the end. Either way it has saved."""
        config, state, budget = self.config, self.state, self.budget
        stream = iter(batches(self.job.samples, config, state.step, self.devices.role))
        with interrupts.deferred() as asked, Progress() as bar:
            while True:
                rate = learning_rate(config, len(self.job.info.classes), budget.progress())
                rate, stop = following.agree(
                    self.devices, following.DONE if budget.spent() else rate, asked.is_set()
                )
                if stop or rate == following.DONE:
                    break
                self._step(stream, rate, bar)
                validates = not budget.spent() and self._validation_is_due()
                if validates or state.step % SUMMARY_EVERY == 0:
                    self._summarise()
                if validates:
                    self._validate()
                overdue = budget.elapsed() - self._saved_at > 60 * config.checkpoint_minutes
                if validates or overdue or state.step % config.checkpoint_steps == 0:
                    self._save()
            if self._recent:
                self._summarise()
            self._save()
        if stop:
            console.say(f"Saved at step {state.step}. The same command goes on from it.")
        return stop

    def _step(
        self, stream: Iterator[tuple[tf.Tensor, Targets]], rate: float, bar: Progress
    ) -> None:
        state, budget, began = self.state, self.budget, time.monotonic()
        try:
            self._batch = next(stream)
        except tf.errors.OpError as error:
            if "BadFile: " not in error.message:
                raise
            self._save()
            raise UserError(error.message.split("BadFile: ")[1].split("\n")[0]) from None
        waited, progress = time.monotonic() - began, budget.progress()
        figures = self.update(*self._batch, rate)
        if not math.isfinite(figures["loss/total"]):
            raise self._diverged()
        state.step, self._unsaved = state.step + 1, True
        self._time_step(time.monotonic() - began)
        if state.step == self._first_step + 1:
            self.summaries.batch(*self._batch, self.job.info.classes, state.step)
            self._loss = figures["loss/total"]
            waited = 0
        self._loss += 0.1 * (figures["loss/total"] - self._loss)
        timing = {"seconds": time.monotonic() - began, "waited": waited}
        self._recent.append(figures | timing | {"train/learning_rate": rate})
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
        # The final weights are scored, and perhaps earlier and better ones too. The export and
        # the report cost a little less than compiling did.
        passes = 2 if self.state.best_step else 1
        budget.reserve = 1.1 * passes * self._validation_cost() + 0.9 * self._compile_seconds + 2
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
            console.say(
                "For a quicker run, add --width=0.25 --minutes=20, or try the presets "
                "fast, rsod_dense_quick or demo. Ctrl-C saves and stops."
            )

    def _summarise(self) -> None:
        means = {name: float(np.mean([f[name] for f in self._recent])) for name in self._recent[0]}
        seconds, waited = means.pop("seconds"), means.pop("waited")
        means["speed/images_per_second"] = self.config.batch_size / seconds
        means["speed/share_waiting_for_input"] = waited / seconds
        means["speed/share_not_training"] = 1 - self.state.step_seconds / self.budget.elapsed()
        if in_use := machine.memory_in_use():
            means["speed/memory_gb"] = in_use / 1e9
        means["train/learning_rate"] = self._recent[-1]["train/learning_rate"]
        self.summaries.scalars(means, self.state.step)
        self.state.history.append({"step": self.state.step, "loss": means["loss/total"]})
        self._recent = []

    def _validation_is_due(self) -> bool:
        """About ten times in a run, unless that would cost too much of its time."""
        if self.budget.steps:
            affordable = max(100, round(VALIDATION_GAP * self._validation_steps))
            return self.state.step % max(affordable, min(self.budget.steps // 10, 1000)) == 0
        whole = self.budget.elapsed() + self.budget.time_left()
        gap = max(min(whole / 10, 900), VALIDATION_GAP * self._validation_cost(), 20)
        near_end = self.budget.time_left() < self.budget.reserve + gap / 2
        return self.budget.elapsed() - self._validated_at > gap and not near_end

    def _validate(self) -> None:
        state, val, model = self.state, self.job.split.val, self.update.model
        if not self.run.has_checkpoint():  # Best weights without one would be a dead end.
            self._save()
        self._unsaved = True
        self._check_weights()
        found, speed = scoring.detect_all(self.detector, val)
        self._validation_seconds = len(val) / speed
        scores = validation.record(self.run, state, val, found, lambda: weights.get_arrays(model))
        self.summaries.scalars(scores, state.step)
        self.summaries.detections(val, found, state.step)
        if state.step > self._first_step + 1:
            self.summaries.batch(*self._batch, self.job.info.classes, state.step)
        self._validated_at = self.budget.elapsed()

    def _save(self) -> None:
        if not self._unsaved:
            return
        self._check_weights()
        self.summaries.flush()  # The curves must reach as far as the checkpoint does.
        self._saved_at = self.state.seconds = self.budget.elapsed()
        checkpoints.save(self.run.checkpoints, self.update.model, self.update.optimizer, self.state)
        self._unsaved = False

    def _check_weights(self) -> None:
        if not all(np.isfinite(w.numpy()).all() for w in self.update.model.weights):
            raise self._diverged()

    def _diverged(self) -> UserError:
        kept = "The last checkpoint is intact" if self.run.has_checkpoint() else ""
        return UserError(
            f"The loss or the weights turned NaN or infinite by step {self.state.step + 1}. "
            f"{kept or 'Nothing was saved yet'}: run again with a lower --learning_rate."
        )
