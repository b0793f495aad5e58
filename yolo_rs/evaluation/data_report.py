"""The reports of `check` and `anchors`."""

from pathlib import Path
from typing import Any

from yolo_rs import machine
from yolo_rs.config import format_anchors
from yolo_rs.datasets import Dataset, kmeans, summary
from yolo_rs.datasets.auto_settings import Plan
from yolo_rs.evaluation import pictures
from yolo_rs.evaluation.page import Page, require_replaceable
from yolo_rs.geometry import Array


def write_check(folder: Path, dataset: Dataset, plan: Plan, found: dict[str, Any]) -> None:
    require_replaceable(folder, ("summary.json", "classes.png", "sizes.png", "samples.jpg"))
    samples = None
    if "labels_only" not in found["notes"]:
        samples = machine.meanwhile(pictures.labelled, dataset.records, dataset.classes)
    from yolo_rs.evaluation import plots  # Matplotlib is slow to import.

    page = Page(folder, f"The data in {Path(dataset.root).name}")
    page.figures("summary.json", found)
    for line in summary.sentences(found | {"notes": {}}):
        page.text(line)
    page.table(summary.table(found))
    page.notes(found["notes"])
    page.plot("Boxes by class and size", "classes.png", plots.boxes_by_class(found))
    size = found["at_input"]["image_size"]
    sizes = plots.box_sizes(
        kmeans.target_sizes(plan.shown(dataset.records), size), summary.TOO_SMALL
    )
    page.plot(f"Box sizes at an input of {size} px", "sizes.png", sizes)
    page.picture("Samples", "samples.jpg", samples.result() if samples else None)
    page.write()


def write_anchors(folder: Path, sizes: Array, anchors: Array, averages: dict[int, float]) -> None:
    from yolo_rs.evaluation import plots

    stored = {"anchors": anchors.tolist(), "average_iou": averages[len(anchors)]}
    require_replaceable(folder, ("anchors.json", "iou_by_k.png", "anchors.png"))
    page = Page(folder, "Anchors")
    page.figures("anchors.json", stored | {"average_iou_by_k": averages})
    page.text(f"--anchors={format_anchors(anchors)}")
    page.plot("Average IoU against k", "iou_by_k.png", plots.iou_by_k(averages, len(anchors)))
    page.plot(
        "Boxes and anchors", "anchors.png", plots.box_sizes(sizes, summary.TOO_SMALL, anchors)
    )
    page.write()
