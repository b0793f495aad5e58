"""Splitting by ground, so that no place is on both sides however many scenes show it.

This is a spatial block split: one grid is laid over all the scenes that overlap, and each of its
blocks goes to one side in every scene.
"""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import shapely

from yolo_rs.datasets import regions
from yolo_rs.datasets.record import NORMAL, Record
from yolo_rs.geometry import Array
from yolo_rs.geometry.upright import sides
from yolo_rs.imagery import geography, outlines
from yolo_rs.imagery.image import Outline

# Enough blocks to balance the classes, but none so small that its edges cut most objects.
WANTED_BLOCKS, OBJECTS_PER_SIDE = 36, 5
# Neighbouring tiles touch, and rounding lets them overlap. A strip of up to twice this many pixels
# is no shared ground.
_SLIVER = 1.0


class Block(NamedTuple):
    parts: list[tuple[Record, Outline]]  # What of each scene lies in it.
    classes: Array  # Of the targets that are mostly inside it, in all those scenes.


def _is_sliver(outline: Outline) -> bool:
    return bool(outline.buffer(-_SLIVER).is_empty)


def _in_pixels(record: Record, ground: Outline) -> Outline:
    """The part of a record that lies on this ground."""
    georef, shared = record.georef, ground & record.ground
    assert georef
    return shapely.make_valid(
        shapely.transform(shared, lambda xy: georef.to_pixels(xy, geography.WGS84))
    )


def overlapping(records: list[Record]) -> Iterator[tuple[Record, Record]]:
    """Pairs of georeferenced records that share ground: enough of them to link each group."""
    placed = [record for record in records if record.georef]
    grounds = np.array([record.ground for record in placed], object)
    tree = shapely.STRtree(grounds)
    same_as: dict[bytes, Record] = {}
    for i, record in enumerate(placed):
        if (twin := same_as.setdefault(record.ground.wkb, record)) is not record:
            yield twin, record
            continue
        near = (j for j in tree.query(grounds[i], "intersects").tolist() if j > i)
        yield from (
            (record, placed[j]) for j in near if not _is_sliver(_in_pixels(record, grounds[j]))
        )


def without(records: list[Record], parts: dict[str, list[str]], ground: list[str]) -> list[Record]:
    """What is left of each record without these parts of its image, and without this ground."""
    tree, rest = shapely.STRtree(shapely.from_wkt(ground)), []
    for record in records:
        holes = [*shapely.from_wkt(parts.get(record.digest, []))]
        if record.georef and len(near := tree.query(record.ground, "intersects")):
            on_ground = _in_pixels(record, shapely.union_all(tree.geometries[near]))
            # Where the pixels say the same, they say it without rounding.
            holes += [on_ground] * (not _is_sliver(on_ground - shapely.union_all(holes)))
        outline, hole = regions.outline_of(record), shapely.union_all(holes)
        if not holes or _is_sliver(outline & hole):
            rest.append(record)
        elif left := [part for part in shapely.get_parts(outline - hole) if not _is_sliver(part)]:
            rest += filter(None, [regions.narrow(record, shapely.union_all(left))])
    return rest


def pieces(record: Record, shapes: list[Outline] | list[str]) -> list[Record]:
    """Each connected piece of a record that lies in these shapes, named for its window."""
    union = shapely.union_all([shapely.from_wkt(s) if isinstance(s, str) else s for s in shapes])
    if _is_sliver(regions.outline_of(record) - union):
        return [record]
    parts = (regions.narrow(record, p) for p in shapely.get_parts(union) if not _is_sliver(p))
    return [
        dataclasses.replace(part, name=f"{record.name}#{','.join(map(str, part.window))}")
        for part in sorted(filter(None, parts), key=lambda part: part.window)
    ]


def all_but(shapes: list[str]) -> str:
    return (shapely.box(0, 0, 10**6, 10**6) - shapely.union_all(shapely.from_wkt(shapes))).wkt


def _moved(shapes: Array | Outline, source: Record, target: Record) -> Array | Outline:
    """From the pixels of one record to those of another of its group."""
    ours, theirs = source.georef, target.georef
    if source.digest == target.digest or not (ours and theirs) or ours == theirs:
        return shapes
    return shapely.transform(shapes, lambda xy: theirs.to_pixels(ours.to_ground(xy), ours.crs))


def _blocks_of(group: list[Record], wanted: float) -> list[Block]:
    """About this many. The grid lies in the pixels of the group's first record."""
    first = group[0]
    shapes = [shapely.make_valid(_moved(regions.outline_of(r), r, first)) for r in group]
    ground, longer = shapely.union_all(shapes), []
    for record, shape in zip(group, shapes, strict=True):
        longer += [
            sides(record.boxes).max(axis=1) * (shape.area / regions.outline_of(record).area) ** 0.5
        ]
    usual = np.median(sizes) if len(sizes := np.concatenate(longer)) else 0
    side = max((ground.area / wanted) ** 0.5, OBJECTS_PER_SIDE * usual)
    left, top, right, bottom = ground.bounds
    fewest = 2 if wanted >= 4 else 1
    across, down = (
        np.linspace(
            np.floor(start), np.ceil(end), 1 + max(fewest, round((end - start) / side))
        ).round()
        for start, end in ((left, right), (top, bottom))
    )
    spans = itertools.product(*map(itertools.pairwise, (across, down)))
    cells = outlines.rectangles(np.array([(x1, y1, x2, y2) for (x1, x2), (y1, y2) in spans]))
    tree, parts = shapely.STRtree(cells), [list[tuple[Record, Outline]]() for _ in cells]
    classes = [[np.zeros(0, int)] for _ in cells]
    for record, shape in zip(group, shapes, strict=True):
        near = tree.query(shape, "intersects")
        for i, cell in zip(near.tolist(), _moved(cells[near], first, record), strict=True):
            if part := regions.narrow(record, cell):
                parts[i].append((record, cell))
                classes[i].append(part.classes[part.kinds == NORMAL])
    return [Block(p, np.concatenate(c)) for p, c in zip(parts, classes, strict=True) if p]


def blocks(groups: list[list[Record]]) -> list[Block]:
    """Every block of every group of overlapping records."""
    areas = np.array([sum(regions.outline_of(record).area for record in group) for group in groups])
    shares = areas / areas.sum()
    return [
        b
        for g, share in zip(groups, shares, strict=True)
        for b in _blocks_of(g, WANTED_BLOCKS * share)
    ]


def records_in(chosen: list[Block]) -> list[Record]:
    by_record: dict[Record, list[Outline]] = {}
    for record, cell in itertools.chain.from_iterable(block.parts for block in chosen):
        by_record.setdefault(record, []).append(cell)
    return [piece for record, cells in by_record.items() for piece in pieces(record, cells)]
