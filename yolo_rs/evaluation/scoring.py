"""Scores a model, or another tool's detections, on a data set."""

import dataclasses
import time
from pathlib import Path
from typing import Any

import numpy as np

from yolo_rs import console, runs
from yolo_rs.config import SHIPPED, DataConfig, Format, Precision, Shape, Unlabelled, ViewOptions
from yolo_rs.datasets import Dataset, Record, history, load_dataset, shapes, splits, summary
from yolo_rs.datasets.record import NORMAL, class_indices
from yolo_rs.errors import BadFile, UserError
from yolo_rs.evaluation import coco, foreign, metrics, page, partition, points, report
from yolo_rs.files import PathLike
from yolo_rs.geometry.upright import SIZE_NAMES
from yolo_rs.inference.detections import Detections
from yolo_rs.inference.detector import SCORE_FLOOR, Detector
from yolo_rs.inference.loading import find_model, is_server, load
from yolo_rs.spec import DEFAULT_SCORE


def _over_thresholds(
    records: list[Record], matches: metrics.Matches
) -> tuple[dict[str, Any] | None, list[float | None]]:
    """COCO's summary, and each class's AP over IoU 0.5 to 0.95. COCO has only upright boxes."""
    if records[0].shape == "upright":
        return coco.coco_figures(records, matches)
    by_iou = (metrics.average_precisions(matches, iou / 100) for iou in range(50, 100, 5))
    return None, [metrics.mean(own) for own in zip(*by_iou, strict=True)]


def score_detections(
    records: list[Record],
    detections: list[Detections],
    title: str = "",
    output: Path | None = None,
    score: metrics.Scores = DEFAULT_SCORE,
    speed: float | None = None,
    curves: list[dict[str, float]] | None = None,
    notes: dict[str, Any] | None = None,
) -> dict[str, Any]:
    """The contents of metrics.json. Records and detections must number their classes alike."""
    names, images = detections[0].names, len(records)
    records, detections = partition.cut(records, detections)
    matches = metrics.match(records, detections, len(names))
    shape, thresholds = records[0].shape, np.resize(score, len(names)).tolist()
    shown = [found.above(score) for found in detections]
    ap50, ap75 = (metrics.average_precisions(matches, iou) for iou in (0.5, 0.75))
    coco_summary, ap50_95 = _over_thresholds(records, matches)
    targets = np.bincount(matches.targets.classes[matches.counted], minlength=len(names))
    counted = np.logical_or(*metrics.outcomes(matches)) & metrics.above(matches, score)
    counts = np.bincount(matches.found.classes[counted], minlength=len(names))
    scores = {
        "title": title,
        "shape": shape,
        "images": images,
        "map50": metrics.mean(ap50) or 0.0,
        "map75": metrics.mean(ap75) or 0.0,
        "map50_95": metrics.mean(ap50_95) or 0.0,
        "classes": {
            name: {
                "targets": int(targets[i]),
                "ap50": ap50[i],
                "ap75": ap75[i],
                "ap50_95": ap50_95[i],
                "score": thresholds[i],
                "found": int(counts[i]),
            }
            for i, name in enumerate(names)
        },
        "map50_by_size": {
            name: metrics.mean(metrics.average_precisions(matches, size=size))
            for size, name in enumerate(SIZE_NAMES)
        },
        "at_score": metrics.at_score(matches, score),
        "best_f1": metrics.best_f1(matches),
        "confusion": metrics.confusion(records, shown, len(names)).tolist(),
        "coco": coco_summary,
        "points": points.figures(records, shown) if shape == "point" else None,
        "frames_per_second": speed,
        "notes": notes or {},
    }
    if output:
        report.write(output, scores, records, detections, matches, curves)
    return scores


def _attempt_all(
    detector: Detector, records: list[Record], score: float
) -> tuple[list[Detections | BadFile], float]:
    detector.warm_up()
    began = time.perf_counter()
    stream = detector.stream((record.source for record in records), min(score, SCORE_FLOOR))
    results = [*console.track(stream, len(records), "Detecting")]
    return results, len(records) / (time.perf_counter() - began)


def detect_all(detector: Detector, records: list[Record]) -> tuple[list[Detections], float]:
    """Everything that average precision counts, and the images done in a second."""
    results, speed = _attempt_all(detector, records, SCORE_FLOOR)
    for result in results:
        if isinstance(result, BadFile):
            raise result
    return [result for result in results if isinstance(result, Detections)], speed


def score_model(
    detector: Detector,
    records: list[Record],
    title: str,
    output: Path | None = None,
    score: float | None = None,
    dataset: Dataset | None = None,
) -> dict[str, Any]:
    """The records must number their classes as the detector does.

    An image that the model cannot take is left out, and noted in the records' `dataset`.
    """
    thresholds = detector.spec.scores(score)
    results, speed = _attempt_all(detector, records, min(thresholds))
    by_record = dict(zip(records, results, strict=True))
    done = {record: found for record, found in by_record.items() if isinstance(found, Detections)}
    for record, result in by_record.items():
        if isinstance(result, BadFile):
            if not (dataset and done):
                raise result
            dataset.notes.add("unreadable", f"{record.name} ({result.reason})")
    notes = _state_what_counts(dataset, [*done]) if dataset else None
    return score_detections(
        [*done], [*done.values()], title, output, thresholds, speed, notes=notes
    )


def by_name(dataset: Dataset, records: list[Record], classes: tuple[str, ...]) -> list[Record]:
    """The records with a model's class numbers, less the boxes of classes that it lacks."""
    mapping = np.array(class_indices(dataset.classes, classes))
    lacking = [name for name, index in zip(dataset.classes, mapping, strict=True) if index < 0]
    if len(lacking) == len(mapping):
        raise UserError(
            f"The model's classes ({', '.join(classes)}) share no name with the data's "
            f"({', '.join(lacking)}): rename the data's, or choose another model."
        )
    if lacking:
        console.say(f"Not scored, as the model lacks them: {', '.join(lacking)}.")
    return [record.with_classes(mapping) for record in records]


def _as_trained(source: DataConfig, folder: Path | None) -> DataConfig:
    """A run's own data is read as it was for training, unless a flag says otherwise."""
    default = DataConfig()
    trained = runs.Run(folder).config() if folder and runs.is_run(folder) else default
    if not (trained.data and Path(trained.data).resolve() == Path(source.data).resolve()):
        return source
    unset = (
        k
        for k in ("format", "unlabelled", "label_field", "aoi")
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


def evaluate(
    model: PathLike | None = None,
    data: PathLike = "",
    split: str = "val",
    output: PathLike | None = None,
    *,
    detections: PathLike | None = None,
    score: float | None = None,
    shape: Shape = "auto",
    radius: str | float = "",
    classes: tuple[str, ...] = (),
    format: Format = "auto",
    precision: Precision = "auto",
    aoi: PathLike = "",
    label_field: str = "",
    unlabelled: Unlabelled = "auto",
    **viewing: Any,
) -> dict[str, Any]:
    """Scores a model or a file of detections. The arguments are `evaluate`'s flags.

    With both `model` and `detections`, the run only says which images are its split.
    """
    folder = None if (detections and not model) or is_server(model) else find_model(model)[0]
    shown = ViewOptions(**viewing)
    if detections and not Path(detections).is_file():
        raise UserError(f"--detections={detections} is not a file: name a CSV or COCO JSON file.")
    report_folder = Path(output).expanduser() if output else None
    if report_folder:
        page.require_replaceable(report_folder, report.FILES)
    detector = None if detections else load(model, precision, shown)
    source = DataConfig(
        data=str(data), format=format, classes=tuple(classes), aoi=str(aoi),
        label_field=label_field, unlabelled=unlabelled, shape=shape, radius=str(radius),
    )  # fmt: skip
    dataset = load_dataset(_as_trained(source, folder))
    given = foreign.parse(Path(detections), dataset, split) if detections else []
    if detector:
        dataset = _in_common_shape(dataset, source, detector.spec.head.shape, detector.spec.radius)
    else:
        dataset = _in_common_shape(dataset, source, foreign.shape_of(given))
    known = history.of_model(folder) if folder else None
    records, words = splits.for_scoring(dataset, split, known)
    words += dataset.caveats
    if not detector:
        notes = _state_what_counts(dataset, records)
        found = foreign.by_record(given, Path(detections or ""), dataset, records)
        title, score = f"{detections} on {words}", DEFAULT_SCORE if score is None else score
        return score_detections(records, found, title, report_folder, score, notes=notes)
    if not known:
        console.say(
            "This model does not say which images trained it, so none is left out for that."
        )
    dataset.require_images()
    records, title = by_name(dataset, records, detector.classes), f"{model or SHIPPED} on {words}"
    return score_model(detector, records, title, report_folder, score, dataset)
