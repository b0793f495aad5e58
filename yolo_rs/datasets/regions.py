"""Narrows records to a part of their image: the area of interest, or the extent of the labels."""

import dataclasses

import numpy as np
import shapely

from yolo_rs.datasets.record import DIFFICULT, NORMAL, Entry, Notes, Record
from yolo_rs.errors import UserError
from yolo_rs.imagery import outlines, vectors
from yolo_rs.imagery.image import Cutout, Outline

# With less of it inside a part, a box is not taught there, and is neither a hit nor a miss.
MIN_SHARE = 0.6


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
    boxes = np.clip(record.boxes, window[:2] * 2, window[2:] * 2).astype(np.float32)
    kinds = np.where((record.kinds == NORMAL) & (shares < MIN_SHARE), DIFFICULT, record.kinds)
    cutout = Cutout(record.image, window, outline)
    return dataclasses.replace(record, boxes=boxes, kinds=kinds, cutout=cutout).where(shares > 0)


def bound(
    records: dict[str, Record], entries: list[Entry], aoi: str, notes: Notes
) -> dict[str, Record]:
    """Leaves out the ground that nobody labelled, which would be taught as background."""
    area, bounded = vectors.AreaOfInterest(aoi) if aoi else None, {}
    extents: dict[str, list[tuple[float, ...]]] = {}
    for entry in entries:
        extents.setdefault(entry.image, []).extend(entry.extents)
    for image, record in records.items():
        if area:
            outline = area.outline(image, record.place)
        else:
            # Whole pixels, so that no box is cut by rounding.
            edges = np.array(extents[image])
            edges = np.hstack([np.floor(edges[:, :2]), np.ceil(edges[:, 2:])])
            outline = shapely.union_all(outlines.rectangles(edges))
        if part := narrow(record, outline):
            bounded[image] = part
            notes.add("bounded_by_aoi" if area else "bounded_by_labels", record.name)
        else:
            notes.add("outside_aoi" if area else "not_labelled", record.name)
    if area and not any(len(record.boxes) for record in bounded.values()):
        raise UserError(f"No label lies inside --aoi={aoi}: check the CRS of both.")
    return bounded
