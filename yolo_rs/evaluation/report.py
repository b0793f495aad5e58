"""The scores of a model as tables, and as a report with plots and pictures."""

from pathlib import Path
from typing import Any

import numpy as np

from yolo_rs.console import Table, counted, percent
from yolo_rs.datasets.record import Record
from yolo_rs.evaluation import metrics, pictures
from yolo_rs.evaluation.page import Page
from yolo_rs.inference.detections import Detections

FILES = (
    "metrics.json", "training.png", "pr_curves.png", "f1.png", "confusion.png", "samples.jpg",
    "misses.jpg", "false_alarms.jpg",
)  # fmt: skip


def tables(scores: dict[str, Any]) -> list[Table]:
    rows = [
        [name, f"{row['targets']:,}" if row["targets"] else "no targets"]
        + [percent(row[key]) for key in ("ap50", "ap75", "ap50_95")]
        for name, row in scores["classes"].items()
    ]
    means = [percent(scores[key]) for key in ("map50", "map75", "map50_95")]
    rows.append(["mAP", f"{sum(row['targets'] for row in scores['classes'].values()):,}", *means])

    at, best = scores["at_score"], scores["best_f1"]
    named = {"Precision": "precision", "Recall": "recall", "F1": "f1"}
    named |= {"Average IoU": "average_iou", "Leak rate": "leak_rate"}
    more = [[f"mAP50, {size} objects", percent(ap)] for size, ap in scores["map50_by_size"].items()]
    more += [[f"{name} at score {at['score']:g}", percent(at[key])] for name, key in named.items()]
    if best:
        more.append([f"Best F1, at score {best['score']:.3f}", percent(best["f1"])])
    if scores["frames_per_second"]:
        more.append(["Frames a second, files to boxes", f"{scores['frames_per_second']:.1f}"])
    title = f"{scores['title']} ({counted(scores['images'], 'image')})"
    return [
        Table(title, ["Class", "Targets", "AP50", "AP75", "AP50-95"], rows),
        Table("The papers' measures", ["Measure", "Value"], more),
    ]


def write(
    folder: Path,
    scores: dict[str, Any],
    records: list[Record],
    detections: list[Detections],
    matches: metrics.Matches,
    history: list[dict[str, float]] | None,
) -> None:
    from yolo_rs.evaluation import plots  # Matplotlib is slow to import.

    names, score = tuple(scores["classes"]), scores["at_score"]["score"]
    page = Page(folder, scores["title"])
    page.figures("metrics.json", scores)
    page.text(
        "Figures are percentages. AP50 and AP75 are Pascal VOC's all-point AP; AP50-95 is COCO's. "
        "A class without targets is left out of the means."
    )
    by_class, more = tables(scores)
    page.table(by_class._replace(title=f"By class, on {counted(scores['images'], 'image')}"))
    page.table(more)
    page.notes(scores["notes"])
    if history:
        page.plot("Training", "training.png", plots.training(history))
    page.plot("Precision and recall", "pr_curves.png", plots.precision_recall(matches, names))
    page.plot("F1 by score", "f1.png", plots.f1_by_score(matches))
    matrix = plots.confusion(np.array(scores["confusion"]), names)
    page.plot(f"Confusion at score {score:g}", "confusion.png", matrix)
    if all(record.image for record in records):
        samples = pictures.beside_truth(records, detections, names, 8, 400, score)
        page.picture("Truth and detections", "samples.jpg", samples)
        misses, alarms = pictures.mistakes(records, matches, names, score)
        page.picture("The worst misses, with the score each reached", "misses.jpg", misses)
        page.picture("The most confident false alarms", "false_alarms.jpg", alarms)
    page.write()
