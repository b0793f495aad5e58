"""Scores a run as it trains, and keeps its best weights."""

import dataclasses
from collections.abc import Callable

from yolo_rs import console, runs
from yolo_rs.evaluation import metrics, partition
from yolo_rs.geometry import Array
from yolo_rs.inference.detections import Detections
from yolo_rs.spec import ModelSpec
from yolo_rs.training.job_plan import Job
from yolo_rs.training.schedule import State


def match(job: Job, found: list[Detections]) -> metrics.Matches:
    return metrics.match(
        *partition.cut(job.split.val, metrics.comparable(job.split.val, found)),
        len(job.spec.classes),
    )


def score(job: Job, found: list[Detections]) -> dict[str, float]:
    """The figures of one validation, under their names in TensorBoard."""
    names, matches = job.spec.classes, match(job, found)
    ap50, ap75 = (metrics.average_precisions(matches, iou) for iou in (0.5, 0.75))
    by_class = {f"val_ap50/{n}": ap for n, ap in zip(names, ap50, strict=True) if ap is not None}
    return {
        "val/map50": metrics.mean(ap50) or 0.0,
        "val/map75": metrics.mean(ap75) or 0.0,
    } | by_class


def record(
    run: runs.Run,
    state: State,
    job: Job,
    found: list[Detections],
    weights: Callable[[], dict[str, Array]],
) -> dict[str, float]:
    """Notes and returns the scores of this step, and stores its weights if they are the best."""
    scores = score(job, found)
    map50, map75 = scores["val/map50"], scores["val/map75"]
    state.history.append({"step": state.step, "map50": map50, "map75": map75})
    # mAP75 settles what mAP50 leaves nearly even.
    if (merit := 0.9 * map50 + 0.1 * map75) >= state.best:
        state.best, state.best_step = merit, state.step
        runs.write_arrays(run.best_weights, weights(), {"merit": merit, "step": state.step})
    best = " (best so far)" if state.best_step == state.step else ""
    console.say(f"Step {state.step:,}: val mAP50 {console.percent(map50)}{best}")
    return scores


def with_thresholds(job: Job, found: list[Detections]) -> ModelSpec:
    """The model's description, with the thresholds at which these detections count right."""
    return dataclasses.replace(job.spec, thresholds=metrics.counting_thresholds(match(job, found)))


def recall_best(run: runs.Run, state: State) -> None:
    """The best weights may be newer than the checkpoint that a run goes on from."""
    if run.best_weights.exists() and (best := runs.read_arrays(run.best_weights)[1]):
        state.best, state.best_step = best["merit"], best["step"]
