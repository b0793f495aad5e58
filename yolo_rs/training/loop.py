"""The training loop."""

import contextlib
import math
import signal
import threading
import time
from collections.abc import Iterator

import numpy as np
import tensorflow as tf

from yolo_rs import console, runs
from yolo_rs.datasets.splits import Split
from yolo_rs.errors import UserError
from yolo_rs.evaluation import metrics, pictures
from yolo_rs.inference.detector import SCORE_FLOOR, Detector
from yolo_rs.inference.runners.network import NetworkRunner
from yolo_rs.networks import weights
from yolo_rs.pipeline.assign import Targets
from yolo_rs.pipeline.batches import batches
from yolo_rs.training import checkpoints
from yolo_rs.training.progress import Progress
from yolo_rs.training.schedule import Budget, State, learning_rate
from yolo_rs.training.step import TrainStep
from yolo_rs.training.summaries import Summaries

SUMMARY_EVERY = 10  # Steps.
CHECKPOINT_EVERY = 300  # Seconds.
LONG_RUN = 3 * 3600  # Seconds.


@contextlib.contextmanager
def _deferred_interrupts() -> Iterator[threading.Event]:
    """Ctrl-C and SIGTERM set the event, so that the step can end. A second one acts at once."""
    asked = threading.Event()
    on_main = threading.current_thread() is threading.main_thread()
    before = {s: signal.getsignal(s) for s in (signal.SIGINT, signal.SIGTERM) if on_main}

    def ask(*_: object) -> None:
        if asked.is_set():
            raise KeyboardInterrupt
        asked.set()

    for number in before:
        signal.signal(number, ask)
    try:
        yield asked
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


class Loop:
    """Trains until the budget is spent, validating and saving on the way."""

    def __init__(
        self, run: runs.Run, split: Split, update: TrainStep, state: State, started: float
    ) -> None:
        self.run, self.info, self.split = run, run.info(), split
        self.config, self.update, self.state = update.config, update, state
        self.budget = Budget(self.config, len(self.info.classes), state, started)
        self.detector = Detector(NetworkRunner(update.model, self.config), self.info)
        self.summaries = Summaries(run.events)
        self._first_step = state.step
        self._recent: list[dict[str, float]] = []
        self._loss = math.nan
        self._compile_seconds = self._validation_seconds = 0.0
        self._saved_at = self._validated_at = self.budget.elapsed()

    def train(self) -> None:
        """Raises KeyboardInterrupt, after saving, if the user stops the run."""
        stream = iter(batches(self.split.train, self.config, self.state.step))
        with contextlib.closing(self.summaries), _deferred_interrupts() as stop, Progress() as bar:
            finished = self.budget.spent()
            while not finished:
                self._step(stream, bar)
                finished = self.budget.spent()
                validates = finished or self._validation_is_due()
                if validates or self.state.step % SUMMARY_EVERY == 0:
                    self._summarise()
                if validates:
                    self._validate()
                overdue = self.budget.elapsed() - self._saved_at > CHECKPOINT_EVERY
                if stop.is_set() or validates or overdue:
                    self._save()
                if stop.is_set():
                    console.say(
                        f"Saved at step {self.state.step}. The same command goes on from it."
                    )
                    raise KeyboardInterrupt
            if not self.run.best_weights.exists():  # The time ran out on resuming.
                self._validate()

    def _step(self, stream: Iterator[tuple[tf.Tensor, Targets]], bar: Progress) -> None:
        state, budget, began = self.state, self.budget, time.monotonic()
        try:
            self._batch = next(stream)
        except tf.errors.OpError as error:
            if "UnreadableImage: " not in error.message:
                raise
            self._save()
            raise UserError(error.message.split("UnreadableImage: ")[1].split("\n")[0]) from None
        waited, progress = time.monotonic() - began, budget.progress()
        rate = learning_rate(self.config, len(self.info.classes), progress)
        figures = self.update(*self._batch, rate)
        if not math.isfinite(figures["loss/total"]):
            raise self._diverged()
        state.step += 1
        self._time_step(time.monotonic() - began)
        if state.step == self._first_step + 1:
            self.summaries.batch(*self._batch, self.info.classes, state.step)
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
            self.state.step_seconds += seconds
            budget.pace += (seconds - budget.pace) / min(done - 1, 20)
        # Validation runs twice more, and exporting costs about what compiling did.
        budget.reserve = 2.2 * self._validation_cost() + 1.3 * self._compile_seconds + 2
        if done == 3:
            self._announce(budget.time_left())

    def _validation_cost(self) -> float:
        """As last measured, or else from the rule that a forward pass is a third of an update."""
        area = (self.config.image_size / self.config.train_size) ** 2
        per_image = area * self.budget.pace / self.config.batch_size / 3 + 0.005
        return self._validation_seconds or len(self.split.val) * per_image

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
        means["train/learning_rate"] = self._recent[-1]["train/learning_rate"]
        self.summaries.scalars(means, self.state.step)
        self.state.history.append({"step": self.state.step, "loss": means["loss/total"]})
        self._recent = []

    def _validation_is_due(self) -> bool:
        """About ten times in a run, unless that would cost over a tenth of its time."""
        if self.budget.steps:
            affordable = max(100, 4 * len(self.split.val) // self.config.batch_size)
            return self.state.step % max(affordable, min(self.budget.steps // 10, 1000)) == 0
        whole = self.budget.elapsed() + self.budget.time_left()
        gap = max(min(whole / 10, 900), 15 * self._validation_cost(), 20)
        near_end = self.budget.time_left() < self.budget.reserve + gap / 3
        return self.budget.elapsed() - self._validated_at > gap and not near_end

    def _validate(self) -> None:
        state, val, names = self.state, self.split.val, self.info.classes
        self._check_weights()
        self.detector(np.zeros((32, 32, 3), np.uint8))  # Compiles it outside the timing.
        began = time.monotonic()
        found = self.detector([record.image for record in val], SCORE_FLOOR)
        matches = metrics.match(val, found, len(names))
        ap50, ap75 = (metrics.average_precisions(matches, iou) for iou in (0.5, 0.75))
        scores = {"map50": metrics.mean(ap50) or 0.0, "map75": metrics.mean(ap75) or 0.0}
        self._validation_seconds = time.monotonic() - began

        by_class = {
            f"val_ap50/{n}": ap for n, ap in zip(names, ap50, strict=True) if ap is not None
        }
        self.summaries.scalars({f"val/{k}": v for k, v in scores.items()} | by_class, state.step)
        samples = pictures.beside_truth(val, found, names, count=4, size=416)
        self.summaries.picture("val/truth_and_detections", samples, state.step)
        if state.step > self._first_step + 1:
            self.summaries.batch(*self._batch, names, state.step)
        state.history.append({"step": state.step, **scores})
        # mAP75 settles what mAP50 leaves nearly even.
        if (merit := 0.9 * scores["map50"] + 0.1 * scores["map75"]) >= state.best:
            state.best, state.best_step = merit, state.step
            runs.write_arrays(self.run.best_weights, weights.get_arrays(self.update.model))
        best = " (best so far)" if state.best_step == state.step else ""
        console.say(f"Step {state.step:,}: val mAP50 {console.percent(scores['map50'])}{best}")
        self._validated_at = self.budget.elapsed()

    def _save(self) -> None:
        self._check_weights()
        self._saved_at = self.state.seconds = self.budget.elapsed()
        checkpoints.save(self.run.checkpoints, self.update.model, self.update.optimizer, self.state)

    def _check_weights(self) -> None:
        if not all(np.isfinite(w.numpy()).all() for w in self.update.model.weights):
            raise self._diverged()

    def _diverged(self) -> UserError:
        kept = "The last checkpoint is intact" if any(self.run.checkpoints.glob("step-*")) else ""
        return UserError(
            f"The loss or the weights turned NaN or infinite by step {self.state.step + 1}. "
            f"{kept or 'Nothing was saved yet'}: run again with a lower --learning_rate."
        )
