"""Settles whether a data set's objects are upright boxes, oriented boxes or points."""

import dataclasses

import numpy as np

from yolo_rs.config import Radius
from yolo_rs.datasets.file_index import Folder
from yolo_rs.datasets.record import Dataset, Listing, Record
from yolo_rs.errors import UserError
from yolo_rs.geometry import Array, centres, neighbour_distances, oriented, upright

# A point stands as a square as wide as the usual distance between neighbours, within these pixels.
MIN_SQUARE, MAX_SQUARE = 6.0, 32.0
# The default radius, as a share of that square's side.
RADIUS_SHARE = 0.75
# A box is turned if it fills less than this share of its upright box. Labels are oriented if at
# least that share of them is turned, and nearly all outlines have four corners.
_FILLS, _TURNED, _FOUR_CORNERS = 0.85, 0.05, 0.95


def _square_side(points_by_image: list[Array]) -> float:
    distances = (neighbour_distances(points) for points in points_by_image if len(points) > 1)
    known = np.concatenate([np.zeros(0), *distances])
    return float(np.clip(np.median(known) if len(known) else MAX_SQUARE, MIN_SQUARE, MAX_SQUARE))


def widen_points(folder: Folder, listing: Listing) -> bool:
    """Makes squares of the labels that are points, or else drops them. Returns which it did."""
    wanted, where = folder.config.shape, folder.index or folder.root
    counts = np.bincount([b.is_point for e in listing.entries for b in e.labels], minlength=2)
    boxes, points = counts.tolist()
    if not points:
        return False
    if wanted != "point" and points > boxes and (boxes or wanted != "auto"):
        raise UserError(
            f"{where} holds {points:,} points and {boxes:,} boxes: give --shape=point, or draw a "
            "polygon round each object."
        )
    if wanted != "point" and boxes:
        for entry in listing.entries:
            if count := sum(label.is_point for label in entry.labels):
                folder.notes["points"][folder.name(entry.source)] += count
                entry.labels[:] = [label for label in entry.labels if not label.is_point]
        return False
    by_image = (np.array([label[1:5] for label in e.labels]) for e in listing.entries if e.labels)
    half = _square_side([*map(centres, by_image)]) / 2
    for entry in listing.entries:
        for i, label in enumerate(entry.labels):
            x, y = (label.xmin + label.xmax) / 2, (label.ymin + label.ymax) / 2
            square = {"xmin": x - half, "ymin": y - half, "xmax": x + half, "ymax": y + half}
            entry.labels[i] = label._replace(outline=np.array([[x, y]]), **square)  # type: ignore[arg-type]
    return True


def _outlines(record: Record) -> list[Array | None]:
    return [None] * len(record.boxes) if record.outlines is None else [*record.outlines]


def has_outlines(dataset: Dataset) -> bool:
    return any(record.outlines is not None for record in dataset.records)


def are_oriented(records: list[Record]) -> bool:
    """Whether the labels were drawn as oriented boxes, and not as polygons or upright ones."""
    drawn = [o for r in records if r.outlines is not None for o in r.outlines if o is not None]
    # A ring may end with its first point again.
    quads = [o[:4] for o in drawn if len(o) == 4 or (len(o) == 5 and (o[0] == o[4]).all())]
    if len(quads) < max(1, _FOUR_CORNERS * len(drawn)):
        return False
    corners = np.array(quads, float)
    (x1, y1), (x2, y2) = (corners[:, 2] - corners[:, 0]).T, (corners[:, 3] - corners[:, 1]).T
    turned = np.abs(x1 * y2 - x2 * y1) / 2 < _FILLS * np.ptp(corners, axis=1).prod(axis=1)
    return bool(turned.sum() >= _TURNED * sum(len(record.boxes) for record in records))


def _points(record: Record) -> Array:
    points = centres(record.boxes).astype(float)
    for i, outline in enumerate(_outlines(record)):
        if outline is not None and len(outline) == 1:  # Its box may have been clipped.
            points[i] = outline[0]
    return points


def _as_points(dataset: Dataset, radius_text: str) -> Dataset:
    points = {record: _points(record) for record in dataset.records}
    side = _square_side([*points.values()])
    unplaced = [record.name for record in dataset.records if not record.georef]
    if radius_text:
        radius = Radius.parse(radius_text)
    else:
        pixels = [record.georef.resolution for record in dataset.records if record.georef]
        length = RADIUS_SHARE * side * (1 if unplaced else np.median(pixels))
        radius = Radius(float(f"{length:.2g}"), "px" if unplaced else "m")
    if radius.unit == "m" and unplaced:
        raise UserError(
            f"The radius is {radius}, and {unplaced[0]} has no georeference: give --radius in "
            "pixels."
        )

    def as_points(record: Record) -> Record:
        corners = oriented.squares(points[record], side)
        return dataclasses.replace(record, shape="point", corners=corners, radius=radius)

    return dataset.with_records(as_points)


def _as_oriented(dataset: Dataset) -> Dataset:
    if not has_outlines(dataset):
        raise UserError(
            f"The labels in {dataset.root} are upright boxes, which tell no angle: give "
            "--shape=upright."
        )

    def as_oriented(record: Record) -> Record:
        corners = upright.corners(record.boxes)
        for i, outline in enumerate(_outlines(record)):
            if outline is None:
                dataset.notes.add("unturned", record.name)
            # A line has no rectangle but its upright box.
            elif oriented.sides((rectangle := oriented.around(outline))[None]).all():
                corners[i] = rectangle
        return dataclasses.replace(record, shape="oriented", corners=corners)

    return dataset.with_records(as_oriented)


def apply(dataset: Dataset, shape: str, radius: str = "") -> Dataset:
    """The data set as `shape`: a polygon by its rectangle of least area, or a box by its centre."""
    if shape == "point":
        return _as_points(dataset, radius)
    if shape == dataset.shape:
        return dataset
    if shape == "oriented":
        return _as_oriented(dataset)
    dataset.notes.pop("unturned", None)
    return dataset.with_records(lambda r: dataclasses.replace(r, shape=shape, corners=None))
