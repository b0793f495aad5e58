"""Cuts a crowded scene into cells for scoring, which compares every detection with every target."""

import dataclasses
from collections.abc import Iterator

import numpy as np

from yolo_rs.datasets.record import Record
from yolo_rs.geometry import Array, centres
from yolo_rs.geometry.upright import paired_iou
from yolo_rs.imagery.image import Cutout
from yolo_rs.inference.detections import Detections

MAX_PAIRS = 2_000_000


def _homes(record: Record, found: Detections) -> Array:
    """A detection goes where the target that it would hit goes, so that no match is parted."""
    import shapely

    tree = shapely.STRtree(shapely.box(*record.boxes.T))
    ours, theirs = tree.query(shapely.box(*found.boxes.T))
    a, b = found.boxes[ours], record.boxes[theirs]
    iou = paired_iou(a, b)
    order = np.argsort(iou + ((found.classes[ours] == record.classes[theirs]) & (iou >= 0.5)))[::-1]
    best = order[np.unique(ours[order], return_index=True)[1]]
    homes = centres(found.boxes)
    homes[ours[best]] = centres(b[best])
    return homes


def _halved(record: Record, found: Detections, homes: Array) -> Iterator[tuple[Record, Detections]]:
    targets = centres(record.boxes)
    if len(targets) * len(found) > MAX_PAIRS and np.ptp(targets, axis=0).max() > 1:
        axis = np.ptp(targets, axis=0).argmax()
        middle = (targets[:, axis].min() + targets[:, axis].max()) / 2
        for side in (np.less, np.greater_equal):
            near = side(homes[:, axis], middle)
            yield from _halved(
                record.where(side(targets[:, axis], middle)), found.where(near), homes[near]
            )
        return
    # The report's pictures then show the cell, and not a speck of the scene.
    left, top = record.boxes[:, :2].min(axis=0).astype(int).tolist()
    right, bottom = np.ceil(record.boxes[:, 2:].max(axis=0)).astype(int).tolist()
    yield (
        dataclasses.replace(record, cutout=Cutout(record.image, (left, top, right, bottom), None)),
        found,
    )


def cut(
    records: list[Record], detections: list[Detections]
) -> tuple[list[Record], list[Detections]]:
    """The same boxes, in images small enough that time and memory grow only with their number."""
    pairs: list[tuple[Record, Detections]] = []
    for record, found in zip(records, detections, strict=True):
        # The other shapes are matched through an R-tree.
        crowded = record.shape == "upright" and len(record.boxes) * len(found) > MAX_PAIRS
        pairs += _halved(record, found, _homes(record, found)) if crowded else [(record, found)]
    return [record for record, _ in pairs], [found for _, found in pairs]
