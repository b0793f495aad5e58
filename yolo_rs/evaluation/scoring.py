"""Scores a model, or another tool's detections, on a data set."""

import dataclasses
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from yolo_rs import console, options, runs
from yolo_rs.config import (
    SHIPPED,
    DataConfig,
    Format,
    Precision,
    Shape,
    Unlabelled,
    load_config,
    view_options,
)
from yolo_rs.datasets import Dataset, Record, history, load_dataset, shapes, splits, summary
from yolo_rs.datasets.record import NORMAL, class_indices, distinct, renamed
from yolo_rs.errors import BadFile, UserError
from yolo_rs.evaluation import (
    comparison,
    foreign,
    metrics,
    overlaps,
    page,
    report,
)
from yolo_rs.evaluation.figures import score_detections
from yolo_rs.files import PathLike
from yolo_rs.inference.detections import Detections
from yolo_rs.inference.detector import SCORE_FLOOR, Detector
from yolo_rs.inference.loading import find_model, is_server, load
from yolo_rs.spec import DEFAULT_SCORE

_SIDES = "first", "second"


def _attempt_all(
    detector: Detector, records: list[Record], score: float
) -> tuple[list[Detections | BadFile], float]:
    detector.warm_up()
    began = time.perf_counter()
    stream = detector.stream([record.source for record in records], min(score, SCORE_FLOOR))
    results = [*console.track(stream, len(records), "Detecting")]
    return results, len(records) / (time.perf_counter() - began)


def detect_all(detector: Detector, records: list[Record]) -> tuple[list[Detections], float]:
    """Everything that average precision counts, and the images done in a second."""
    results, speed = _attempt_all(detector, records, SCORE_FLOOR)
    for result in results:
        if isinstance(result, BadFile):
            raise result
    return [result for result in results if isinstance(result, Detections)], speed


def _detect_readable(
    detector: Detector, records: list[Record], floor: float, dataset: Dataset
) -> tuple[dict[Record, Detections], float]:
    """An image that the model cannot take is left out, and noted in the records' `dataset`."""
    results, speed = _attempt_all(detector, records, floor)
    by_record = dict(zip(records, results, strict=True))
    done = {record: found for record, found in by_record.items() if isinstance(found, Detections)}
    for record, result in by_record.items():
        if isinstance(result, BadFile):
            if not done:
                raise result
            dataset.notes.add("unreadable", f"{record.name} ({result.reason})")
    return done, speed


def score_model(detector: Detector, records: list[Record], title: str) -> dict[str, Any]:
    """The records must number their classes as the detector does."""
    found, speed = detect_all(detector, records)
    return score_detections(records, found, title, None, detector.spec.scores(), speed)


def by_name(dataset: Dataset, records: list[Record], classes: tuple[str, ...]) -> list[Record]:
    """The records with a model's class numbers, less the boxes of classes that it lacks."""
    mapping = np.array(class_indices(dataset.classes, classes))
    lacking = [name for name, index in zip(dataset.classes, mapping, strict=True) if index < 0]
    if len(lacking) == len(mapping):
        raise UserError(
            f"The model's classes ({', '.join(classes)}) share no name with the data's "
            f"({', '.join(lacking)}): give --rename, or choose another model."
        )
    if lacking:
        console.say(f"Not scored, as the model lacks them: {', '.join(lacking)}.")
    return [record.with_classes(mapping) for record in records]


def _as_trained(source: DataConfig, folder: Path | None) -> DataConfig:
    """A run's own data is read as it was for training, unless a flag says otherwise."""
    default = DataConfig()
    trained = runs.Run(folder).config() if folder and runs.is_run(folder) else default
    ours, theirs = ([Path(p).resolve() for p in options.each(c.data)] for c in (source, trained))
    if ours != theirs:
        return source
    unset = (
        k
        for k in ("format", "unlabelled", "label_field", "aoi", "rename")
        if getattr(source, k) == getattr(default, k)
    )
    return dataclasses.replace(source, **{name: getattr(trained, name) for name in unset})


def _state_what_counts(dataset: Dataset, records: list[Record]) -> dict[str, Any]:
    """Says what is scored, and what was repaired or left out. Returns the latter."""
    targets = sum(int((record.kinds == NORMAL).sum()) for record in records)
    ignored = sum(len(record.boxes) for record in records) - targets
    empty = sum(not len(record.boxes) for record in records)
    console.say(
        f"Scoring {console.counted(targets, 'target')} in "
        f"{console.counted(len(records), 'image')}, in the {dataset.format} layout"
        + f"; {empty:,} of the images are background" * bool(empty)
        + f"; {ignored:,} difficult, crowd or cut boxes are neither hits nor misses" * bool(ignored)
        + "."
    )
    notes = summary.notes(dataset)
    for line in summary.notes_in_words(notes):
        console.say(line)
    return notes


def _in_common_shape(dataset: Dataset, source: DataConfig, found: str, radius: str = "") -> Dataset:
    """Without --shape, labels and detections are compared in what both of them can tell."""
    shape: str = source.shape
    if shape == "auto":
        is_oriented = found == "oriented" and shapes.has_outlines(dataset)
        shape = (
            "point"
            if "point" in (found, dataset.shape)
            else "oriented"
            if is_oriented
            else "upright"
        )
    return shapes.apply(dataset, shape, source.radius or radius)


def _in_classes(found: Detections, own: tuple[str, ...], classes: tuple[str, ...]) -> Detections:
    """`own` is what its classes are called after --rename."""
    numbers = np.array(class_indices(own, classes))[found.classes]
    return dataclasses.replace(found, classes=numbers, names=classes).where(numbers >= 0)


def _score_models(
    models: dict[str, Detector],
    dataset: Dataset,
    records: list[Record],
    words: str,
    output: Path | None,
    score: float | None,
    iou: float,
    rename: tuple[str, ...],
) -> dict[str, Any]:
    """One model's figures. Two are compared on the images and classes that both can take."""
    names = [renamed(detector.classes, rename) for detector in models.values()]
    classes = tuple(
        name for name in distinct(names[0]) if class_indices((name,), names[-1]) != [-1]
    )
    records, results, thresholds = by_name(dataset, records, classes), [], list[metrics.Scores]()
    for detector, own in zip(models.values(), names, strict=True):
        scores = detector.spec.scores(score)
        thresholds.append(tuple(scores[i] for i in class_indices(classes, own)))
        results.append(_detect_readable(detector, records, min(scores), dataset))
        records = [*results[-1][0]]
    found = [
        [_in_classes(done[r], own, classes) for r in records]
        for (done, _), own in zip(results, names, strict=True)
    ]
    notes, reports = _state_what_counts(dataset, records), []
    for i, name in enumerate(models):
        folder = output / _SIDES[i] if output and len(models) > 1 else output
        title, speed = f"{name} on {words}", results[i][1]
        reports.append(
            score_detections(
                records, found[i], title, folder, thresholds[i], speed, None, notes, iou
            )
        )
    if len(models) == 1:
        return reports[0]
    title = "{} (first) and {} (second) on {} ({})".format(
        *models, words, console.counted(len(records), "image")
    )
    compared = {
        "title": title,
        "models": reports,
        **comparison.differences(records, found, thresholds, iou),
    }
    if output:
        report.write_comparison(output, compared)
    return compared


def _records(dataset: Dataset, split: str, folders: list[Path | None]) -> tuple[list[Record], str]:
    """The images to score, and words for them. Two models get only what neither trained on."""
    histories = [history.of_model(folder) if folder else None for folder in folders]
    if None in histories:
        console.say("A model does not say which images trained it, so none is left out for that.")
    known = history.joined([each for each in histories if each])
    records, words = splits.for_scoring(dataset, split, known)
    if len(folders) > 1:
        records, words = (
            known.trained.outside(records),
            words.partition(", ")[0] + ", less what trained either",
        )
        if not any(record.has_targets for record in records):
            raise UserError(
                "Each labelled image has trained one of the two models: give other --data."
            )
    return records, words + dataset.caveats


def evaluate(
    model: PathLike | Sequence[PathLike] | None = None,
    data: PathLike | Sequence[PathLike] = "",
    split: str = "val",
    output: PathLike | None = None,
    *,
    detections: PathLike | None = None,
    score: float | None = None,
    iou: float = 0.5,
    shape: Shape = "auto",
    radius: str | float = "",
    classes: tuple[str, ...] = (),
    rename: tuple[str, ...] | dict[str, str] | str = (),
    format: Format = "auto",
    precision: Precision = "auto",
    aoi: PathLike = "",
    label_field: str = "",
    unlabelled: Unlabelled = "auto",
    **viewing: Any,
) -> dict[str, Any]:
    """Scores a model or a file of detections, or compares two models. The arguments are flags.

    With both `model` and `detections`, the run only says which images are its split.
    """
    models = options.each(model) or (() if detections else (SHIPPED,))
    if len({*models}) != len(models) or len(models) > (1 if detections else 2):
        raise UserError("Give --model once, or without --detections for two models that differ.")
    if not 2 * overlaps.LEAST_IOU <= iou <= 1:
        raise UserError(f"--iou={iou} is not allowed: it must be from 0.1 to 1.")
    folders = [None if is_server(each) else find_model(each)[0] for each in models]
    shown = view_options(**viewing)
    if detections and not Path(detections).is_file():
        raise UserError(f"--detections={detections} is not a file: name a CSV, JSON or map file.")
    report_folder = Path(output).expanduser() if output else None
    for side in ("", *_SIDES * (len(models) > 1)) if report_folder else ():
        page.require_replaceable(Path(report_folder or "", side), report.FILES)
    detectors = {} if detections else {each: load(each, precision, shown) for each in models}
    source: DataConfig = load_config(
        data=data, format=format, classes=classes, aoi=aoi, label_field=label_field,
        unlabelled=unlabelled, shape=shape, radius=radius, rename=rename,
    )  # fmt: skip
    source, specs = (
        _as_trained(source, folders[-1] if folders else None),
        [d.spec for d in detectors.values()],
    )
    # What the detections call their classes is known only once the data has been read.
    others = (
        [name for spec in specs for name in spec.classes]
        if specs
        else [p.rpartition("=")[0] for p in source.rename]
    )
    dataset = load_dataset(source, tuple(others))
    given = foreign.parse(Path(detections), dataset, split) if detections else []
    told = {spec.head.shape for spec in specs} or {foreign.shape_of(given)}
    least = min(told, key=("point", "upright", "oriented").index)
    dataset = _in_common_shape(dataset, source, least, specs[-1].radius if specs else "")
    records, words = _records(dataset, split, folders)
    if detectors:
        dataset.require_images()
        return _score_models(
            detectors, dataset, records, words, report_folder, score, iou, source.rename
        )
    notes = _state_what_counts(dataset, records)
    found = foreign.by_record(given, Path(detections or ""), dataset, records, source.rename)
    title, score = f"{detections} on {words}", DEFAULT_SCORE if score is None else score
    return score_detections(records, found, title, report_folder, score, notes=notes, iou=iou)
