"""The scores of a model as tables, and as a report with plots and pictures."""

from pathlib import Path
from typing import Any

import numpy as np

from yolo_rs import machine
from yolo_rs.console import Table, counted, percent
from yolo_rs.datasets.record import Record
from yolo_rs.evaluation import comparison, metrics, pictures, review
from yolo_rs.evaluation.page import Page
from yolo_rs.geometry import Array
from yolo_rs.inference.detections import Detections

FILES = (
    "metrics.json", "training.png", "pr_curves.png", "f1.png", "confusion.png", "samples.jpg",
    "misses.jpg", "false_alarms.jpg", review.MAP_FILE, review.SUSPECTS_FILE,
)  # fmt: skip
SUSPECTS_SHOWN = 20


def _at_score(scores: dict[str, Any]) -> str:
    score = scores["at_score"]["score"]
    words = "at each class's threshold" if score is None else f"at score {score:g}"
    return words + f" and IoU {scores['iou']:g}" * (scores["iou"] != 0.5)


def _by_class(scores: dict[str, Any]) -> Table:
    aps = (
        {"AP": "ap50"}
        if scores["points"]
        else {"AP50": "ap50", "AP75": "ap75", "AP50-95": "ap50_95"}
    )
    aps |= {f"AP{100 * scores['iou']:g}": "ap_at_iou"} if scores["iou"] != 0.5 else {}
    classes = scores["classes"]
    rows = [
        [name, f"{row['targets']:,}" if row["targets"] else "no targets"]
        + [percent(row[key]) for key in aps.values()]
        + [f"{row['score']:.3g}", f"{row['found']:,}"]
        for name, row in classes.items()
    ]
    targets, found = (f"{sum(row[k] for row in classes.values()):,}" for k in ("targets", "found"))
    rows.append(["mAP", targets, *(percent(scores[f"m{key}"]) for key in aps.values()), "", found])
    how = {"upright": "", "oriented": ", as oriented boxes", "point": ", as points"}[
        scores["shape"]
    ]
    title = f"{scores['title']}{how} ({counted(scores['images'], 'image')})"
    return Table(title, ["Class", "Targets", *aps, "Threshold", "Found"], rows)


def _measures(scores: dict[str, Any]) -> Table:
    at, best, points = scores["at_score"], scores["best_f1"], scores["points"]
    named = {"Precision": "precision", "Recall": "recall", "F1": "f1"}
    rows = []
    if not points:
        named |= {"Average IoU": "average_iou", "Leak rate": "leak_rate"}
        rows = [[f"mAP50, {k} objects", percent(ap)] for k, ap in scores["map50_by_size"].items()]
    rows += [[f"{name} {_at_score(scores)}", percent(at[key])] for name, key in named.items()]
    rows.append([f"Error of the count {_at_score(scores)}", f"{100 * at['count_error']:+.1f}"])
    if points and points["rmse"] is not None:
        rows.append([f"RMSE of the hits' distance, in {points['unit']}", f"{points['rmse']:.2f}"])
    if best:
        rows.append([f"Best F1, at score {best['score']:.3f}", percent(best["f1"])])
    if scores["frames_per_second"]:
        rows.append(["Frames a second, files to boxes", f"{scores['frames_per_second']:.1f}"])
    title = "Points within {radius:g} {unit}".format(**points) if points else "The papers' measures"
    return Table(title, ["Measure", "Value"], rows)


def tables(scores: dict[str, Any]) -> list[Table]:
    if "models" in scores:
        return [comparison.table(scores["title"], scores)]
    return [_by_class(scores), _measures(scores)]


def write(
    folder: Path,
    scores: dict[str, Any],
    records: list[Record],
    detections: list[Detections],
    matches: metrics.Matches,
    history: list[dict[str, float]] | None,
) -> None:
    names, score = tuple(scores["classes"]), tuple(c["score"] for c in scores["classes"].values())

    def draw() -> tuple[Array | None, ...]:
        samples = pictures.beside_truth(records, detections, names, 8, 400, score)
        return samples, *pictures.mistakes(records, matches, names, score, scores["iou"])

    sheets = machine.meanwhile(draw) if all(record.image for record in records) else None
    from yolo_rs.evaluation import plots  # Matplotlib is slow to import.

    page = Page(folder, scores["title"])
    page.figures("metrics.json", scores)
    page.text(
        "Figures are percentages. AP50 and AP75 are Pascal VOC's all-point AP; AP50-95 is COCO's "
        "for upright boxes. A class without targets is left out of the means."
    )
    by_class, more = tables(scores)
    page.table(by_class._replace(title=f"By class, on {counted(scores['images'], 'image')}"))
    page.table(more)
    page.notes(scores["notes"])
    if history:
        page.plot("Training", "training.png", plots.training(history))
    page.plot("Precision and recall", "pr_curves.png", plots.precision_recall(matches, names))
    page.plot("F1 by score", "f1.png", plots.f1_by_score(matches, scores["iou"]))
    matrix = plots.confusion(np.array(scores["confusion"]), names)
    page.plot(f"Confusion {_at_score(scores)}", "confusion.png", matrix)
    if sheets:
        samples, misses, alarms = sheets.result()
        page.picture("Truth and detections", "samples.jpg", samples)
        page.picture("The worst misses, with the score each reached", "misses.jpg", misses)
        page.picture("The most confident false alarms", "false_alarms.jpg", alarms)
    listed = scores["suspects"]
    review.write_suspects(folder / review.SUSPECTS_FILE, listed)
    rows = [
        [
            row["image"],
            row["label"],
            row["doubt"],
            f"{row['xmin']:.0f}, {row['ymin']:.0f}",
            f"{row['score']:.2f}",
        ]
        for row in listed[:SUSPECTS_SHOWN]
    ]
    title = f"Labels that may be wrong or missing ({len(listed)} in {review.SUSPECTS_FILE})"
    page.table(Table(title, ["Image", "Class", "Doubt", "At", "Score"], rows, 3))
    if review.write_map(folder / review.MAP_FILE, records, matches, names, score, scores["iou"]):
        page.text(f"{review.MAP_FILE} maps the hits, misses and false alarms.")
    page.write()


def write_comparison(folder: Path, compared: dict[str, Any]) -> None:
    """Beside the two models' own reports, which are in the folders first and second."""
    page = Page(folder, compared["title"])
    page.figures("metrics.json", compared)
    page.table(comparison.table("The second less the first", compared))
    page.text(
        "Figures are percentages. The interval comes from resampling the images, and leaves out "
        "how much another training seed would change either model."
    )
    page.write()
