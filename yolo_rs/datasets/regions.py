"""Narrows records to the area of interest, or to the ground round their labels."""

import collections
import dataclasses
from typing import TYPE_CHECKING

import numpy as np
import shapely

from yolo_rs.datasets.record import DIFFICULT, NORMAL, Entry, Notes, Record
from yolo_rs.errors import UserError
from yolo_rs.geometry import Array, neighbour_distances
from yolo_rs.geometry.upright import sides
from yolo_rs.imagery import outlines
from yolo_rs.imagery.image import Cutout, Outline

if TYPE_CHECKING:
    from yolo_rs.imagery.vectors import AreaOfInterest

# With less of it inside a part, a box is not trained on there, and is neither a hit nor a miss.
MIN_SHARE = 0.6
# Ground counts as labelled up to this many times the labels' usual spacing from one of them.
_NEAR = 3


def outline_of(record: Record) -> Outline:
    return record.cutout.outline if record.cutout else shapely.box(0, 0, *record.size)


def narrow(record: Record, outline: Outline) -> Record | None:
    """What of a record lies in an outline, if anything. Boxes stay in the image's pixels."""
    outline = outline & outline_of(record)
    if outline.area < 1:
        return None
    if outline.geom_type == "GeometryCollection":  # Lines are left where two outlines only touch.
        outline = shapely.union_all([part for part in outline.geoms if part.area])
    window = outlines.window_of(outline)
    record = record.touching(window)
    shares = outlines.shares_inside(outline, record.boxes)
    is_cut = shares < MIN_SHARE
    if record.shape == "point":
        is_cut = ~outlines.holds_centres(outline, record.rows)
    boxes = np.clip(record.boxes, window[:2] * 2, window[2:] * 2).astype(np.float32)
    kinds = np.where((record.kinds == NORMAL) & is_cut, DIFFICULT, record.kinds)
    cutout = Cutout(record.image, window, outline)
    return dataclasses.replace(record, boxes=boxes, kinds=kinds, cutout=cutout).where(shares > 0)


def _usual_spacing(centres: Array) -> float:
    """The distance within which three labels in four have a neighbour."""
    distances = neighbour_distances(centres)
    return float(np.percentile(distances, 75)) if len(distances) else 0.0


def labelled_ground(boxes: Array) -> Outline:
    """The ground that whoever drew these boxes must have looked at.

    That is what lies near a box, within the rectangle round its district. Labels that are spread
    over a scene give one rectangle. A gap far wider than their usual spacing parts two districts.
    """
    # Whole pixels, so that no box is cut by rounding.
    boxes = np.hstack([np.floor(boxes[:, :2]), np.ceil(boxes[:, 2:])])
    centres = (boxes[:, :2] + boxes[:, 2:]) / 2
    cell = np.ceil(max(_usual_spacing(centres), np.median(sides(boxes).max(axis=1)), 1))
    # On a grid of that spacing there are far fewer shapes to join than boxes.
    cells = np.hstack([np.floor(boxes[:, :2] / cell) - _NEAR, np.ceil(boxes[:, 2:] / cell) + _NEAR])
    near = shapely.get_parts(
        shapely.union_all(outlines.rectangles(np.unique(cells, axis=0) * cell))
    )
    rows, districts = shapely.STRtree(near).query(shapely.points(centres), "intersects")
    low, high = np.full((len(near), 2), np.inf), np.full((len(near), 2), -np.inf)
    np.minimum.at(low, districts, boxes[rows, :2])
    np.maximum.at(high, districts, boxes[rows, 2:])
    return shapely.union_all(
        shapely.intersection(near, outlines.rectangles(np.hstack([low, high])))
    )


def _ground_by_image(entries: list[Entry]) -> dict[str, list[Outline]]:
    grounds = collections.defaultdict(list)
    for entry in entries:
        if entry.labels:
            grounds[entry.image].append(labelled_ground(np.array([b[1:5] for b in entry.labels])))
    return grounds


def around_labels(
    records: dict[str, Record], entries: list[Entry], notes: Notes
) -> dict[str, Record]:
    """Leaves out the ground that nobody labelled, which would be learnt as background."""
    grounds, bounded = _ground_by_image(entries), {}
    for image, record in records.items():
        if image not in grounds:  # It is known to be empty.
            bounded[image] = record
        elif part := narrow(record, shapely.union_all(grounds[image])):
            bounded[image] = part
            notes.add("bounded_by_labels", record.name)
        else:
            notes.add("not_labelled", record.name)
    return bounded


def within(
    records: dict[str, Record], area: "AreaOfInterest", detections: list[Entry], notes: Notes
) -> dict[str, Record]:
    """Keeps what lies in an area, less any ground there that has detections and no labels.

    Those detections may have been corrected by hand, and their objects are then no background.
    """
    from yolo_rs.imagery import geography  # GDAL takes a while to load.

    detected, bounded = _ground_by_image(detections), {}
    for image, record in records.items():
        if not record.georef:
            raise geography.missing(image, "--aoi")
        outline = area.outline(record.georef)
        if image in detected:
            labelled = labelled_ground(record.boxes) if len(record.boxes) else shapely.Polygon()
            outline -= shapely.union_all(detected[image]) - labelled
        if part := narrow(record, outline):
            bounded[image] = part
        notes.add("bounded_by_aoi" if part else "outside_aoi", record.name)
    if not any(len(record.boxes) for record in bounded.values()):
        raise UserError(f"No label lies inside {area.name}: check the CRS of both.")
    return bounded
