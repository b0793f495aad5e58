"""Counts what is in a data set."""

from typing import Any

import numpy as np

from yolo_rs.console import Table, counted
from yolo_rs.datasets import kmeans
from yolo_rs.datasets.auto_settings import Plan
from yolo_rs.datasets.history import whole_name
from yolo_rs.datasets.record import (
    ALWAYS_NAMED,
    IGNORED_REGION,
    NORMAL,
    NOTE_TEXTS,
    Dataset,
    Record,
)
from yolo_rs.datasets.splits import Split
from yolo_rs.geometry.upright import SIZE_NAMES, size_class

# At the network's input, a side shorter than this is less than one cell of the finest grid.
TOO_SMALL = 4


def _count(records: list[Record], classes: tuple[str, ...]) -> dict[str, Any]:
    images = np.zeros(len(classes), int)
    sizes = np.zeros((len(classes), len(SIZE_NAMES)), int)
    for record in records:
        if IGNORED_REGION in record.kinds:
            record = record.where(record.kinds != IGNORED_REGION)
        images[record.classes] += 1
        np.add.at(sizes, (record.classes, size_class(record.boxes, record.size)), 1)
    by_class = {
        name: {"images": held, "boxes": sum(row), **dict(zip(SIZE_NAMES, row, strict=True))}
        for name, held, row in zip(classes, images.tolist(), sizes.tolist(), strict=True)
    }
    return {"images": len(records), "boxes": int(sizes.sum()), "classes": by_class}


def summarise(dataset: Dataset, split: Split | None, plan: Plan) -> dict[str, Any]:
    """What `check` stores as summary.json."""
    parts = {"train": split.train, "val": split.val} if split else {"all": dataset.records}
    used = {whole_name(record.name) for part in parts.values() for record in part}
    for name, part in dataset.splits.items():
        if name not in parts and used.isdisjoint(r.name for r in part):
            parts[name] = part
    whole = _count(dataset.records, dataset.classes)
    image_size = plan.config.image_size
    shorter = kmeans.target_sizes(plan.shown(dataset.records), image_size).min(axis=1)
    return {
        "format": dataset.format,
        "shape": dataset.shape,
        "radius": dataset.radius and str(dataset.radius),
        "images": whole["images"],
        "boxes": whole["boxes"],
        "boxes_before_repairs": dataset.boxes_read,
        "difficult_or_crowd": whole["boxes"]
        - sum(int((record.kinds == NORMAL).sum()) for record in dataset.records),
        "background_images": sum(not len(record.boxes) for record in dataset.records),
        "identical_images": len(dataset.records) - len({r.digest for r in dataset.records}),
        "classes": {name: counts["boxes"] for name, counts in whole["classes"].items()},
        "split": split.origin if split else "none",
        "splits": {name: _count(part, dataset.classes) for name, part in parts.items()},
        "at_input": {
            "image_size": image_size,
            "median_shorter_side": round(float(np.median(shorter)), 1),
            "too_small": int((shorter < TOO_SMALL).sum()),
        },
        "notes": notes(dataset),
    }


def notes(dataset: Dataset) -> dict[str, Any]:
    return {
        kind: {"text": text, "count": dataset.notes[kind].total(), "files": dataset.notes[kind]}
        for kind, text in NOTE_TEXTS.items()
        if kind in dataset.notes
    }


def heading(note: dict[str, Any]) -> str:
    return f"{note['text'][0].upper()}{note['text'][1:]} ({note['count']:,})"


def sentences(summary: dict[str, Any], examples: int = 3) -> list[str]:
    """The summary in a few lines."""
    parts = ", ".join(f"{name} {part['images']:,}" for name, part in summary["splits"].items())
    at_input = summary["at_input"]
    lines = [
        f"{counted(summary['images'], 'image')}, {counted(summary['boxes'], 'box')} and "
        f"{counted(len(summary['classes']), 'class')}, in the {summary['format']} layout.",
        f"Split: {summary['split']} ({parts}).",
        f"At {at_input['image_size']} px the median box's shorter side is "
        f"{at_input['median_shorter_side']} px.",
    ]
    if summary["shape"] == "oriented":
        lines.insert(1, "The boxes are oriented. --shape=upright takes their enclosing boxes.")
    if summary["shape"] == "point":
        lines.insert(
            1, f"They stand for points, of which a hit is within {summary['radius']} (--radius)."
        )
    if at_input["too_small"]:
        lines.append(f"Boxes under {TOO_SMALL} px, too small to find: {at_input['too_small']:,}.")
    if count := summary["difficult_or_crowd"]:
        lines.append(f"Difficult and crowd boxes, neither trained on nor scored: {count:,}.")
    return lines + notes_in_words(summary["notes"], examples)


def notes_in_words(notes: dict[str, Any], examples: int = 3) -> list[str]:
    """A line for each kind. Files that could not be read are all named."""
    lines = []
    for kind, note in notes.items():
        named = list(note["files"])[: None if kind in ALWAYS_NAMED else examples]
        more = ", ..." if len(named) < len(note["files"]) else ""
        lines.append(f"{heading(note)}: {', '.join(named)}{more}")
    return lines


def table(summary: dict[str, Any]) -> Table:
    """The counts in the form of the first paper's Table 5."""
    rows = [
        [split, name, *(f"{count:,}" for count in counts.values())]
        for split, part in summary["splits"].items()
        for name, counts in part["classes"].items()
    ]
    title = "Boxes by size: small is under 0.12% of the image, large over 0.5%"
    return Table(title, ["Split", "Class", "Images", "Boxes", "Small", "Medium", "Large"], rows, 2)
