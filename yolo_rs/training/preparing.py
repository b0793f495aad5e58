"""Reads a run's data, and settles everything that depends on it."""

from typing import NamedTuple

from yolo_rs import console, runs
from yolo_rs.config import Config
from yolo_rs.datasets import Record, fitting, load_dataset, splits, summary
from yolo_rs.errors import UserError


class Job(NamedTuple):
    info: runs.ModelInfo
    split: splits.Split
    samples: list[Record]  # The training images, with large ones as chips.
    title: str  # For the report.


def prepare(config: Config) -> Job:
    dataset = load_dataset(config)
    dataset.require_images()
    split = splits.choose(dataset, config)
    synthetic = config.dataset == "demo" and not config.data
    if synthetic:
        console.say(f"The demo's scenes, in {dataset.root}, are synthetic: yolo_rs drew them.")
    plan = fitting.plan(config, split.train)
    for line in summary.sentences(summary.summarise(dataset, split, plan)):
        console.say(line)
    if not any(len(record.boxes) for record in split.val):
        raise UserError(
            "The validation images hold no box: add labels, or cut anew with --resplit."
        )
    config = fitting.with_anchors(plan.config, plan.samples)
    title = f"{config.name} on {'synthetic ' * synthetic}validation images{dataset.bounds_in_words}"
    return Job(runs.ModelInfo(config, dataset.classes, plan.imagery), split, plan.samples, title)
