"""Splits a few scenes by blocks of ground, so that no pixel is on both sides."""

import dataclasses
import itertools
import re

import numpy as np
import shapely

from yolo_rs.boxes import sides
from yolo_rs.datasets import regions
from yolo_rs.datasets.record import Record
from yolo_rs.imagery import geography
from yolo_rs.imagery.image import Outline, Window

# Enough blocks to balance the classes, but none so small that its edges cut most objects.
WANTED_BLOCKS, OBJECTS_PER_SIDE = 36, 5
_NAME = re.compile(r"(.+)#(\d+),(\d+),(\d+),(\d+)")


def _block(record: Record, window: Window) -> Record | None:
    if not (part := regions.narrow(record, shapely.box(*window))):
        return None
    mark = "#" + ",".join(map(str, window))
    return dataclasses.replace(part, name=record.name + mark, digest=record.digest + mark)


def cut(records: list[Record]) -> list[Record]:
    """Every block of every record, each named for its window."""
    usual = np.median(sides(np.concatenate([record.boxes for record in records])).max(axis=1))
    ground = sum(regions.outline_of(record).area for record in records)
    side = max((ground / WANTED_BLOCKS) ** 0.5, OBJECTS_PER_SIDE * usual)
    blocks = []
    for record in records:
        left, top, right, bottom = record.window
        across, down = (
            np.linspace(start, end, 1 + max(2, round((end - start) / side))).round().astype(int)
            for start, end in ((left, right), (top, bottom))
        )
        for (x1, x2), (y1, y2) in itertools.product(*map(itertools.pairwise, (across, down))):
            blocks.append(_block(record, (int(x1), int(y1), int(x2), int(y2))))
    return [block for block in blocks if block]


def _on(record: Record, block: Record) -> Outline:
    """The ground of a block in a record's pixels. Scenes of one place may overlap."""
    outline = shapely.box(*block.window)
    if block.digest.startswith(record.digest + "#"):
        return outline
    ours, theirs = record.place, block.place
    if ours and theirs:
        footprints = (shapely.box(*place.footprint(geography.WGS84)) for place in (ours, theirs))
        if shapely.intersects(*footprints):
            return shapely.transform(
                outline, lambda xy: ours.to_pixels(theirs.to_ground(xy), theirs.crs)
            )
    return shapely.Polygon()


def without(records: list[Record], blocks: list[Record]) -> list[Record]:
    """What is left of each record when these blocks are taken away."""
    rest = []
    for record in records:
        holes = shapely.union_all([_on(record, block) for block in blocks])
        rest.append(regions.narrow(record, regions.outline_of(record) - holes))
    return [record for record in rest if record]


def restore(records: list[Record], stored: dict[str, str]) -> list[Record]:
    """The blocks that a stored split names, if these records hold them all."""
    by_name, blocks = {record.name: record for record in records}, []
    for name, digest in stored.items():
        match = _NAME.fullmatch(name)
        if not match or match[1] not in by_name:
            return []
        block = _block(
            by_name[match[1]], (int(match[2]), int(match[3]), int(match[4]), int(match[5]))
        )
        if block and block.digest != digest:
            return []
        blocks += [block] if block else []
    return blocks
