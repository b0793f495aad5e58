"""Joins the detections of overlapping tiles, so that each object has one whole box.

Two boxes from two tiles are one object if they agree on the ground that both tiles saw. That holds
whether a seam cuts either, and boxes from one tile are never joined, so neighbours stay apart.
"""

from typing import NamedTuple

import numpy as np

from yolo_rs.boxes import Array, common, paired_iou, sides
from yolo_rs.inference.tiling import Grid

# A box may be cut if it ends within this many input pixels, plus this share of its side, of a seam.
EDGE_PIXELS, EDGE_SHARE = 3.0, 0.1
SAME_IOU = 0.4
# A part that scores less than this share of the best part does not shape the joined box.
WEAK = 0.4


class Found(NamedTuple):
    boxes: Array  # In the grid's pixels.
    scores: Array
    classes: Array
    columns: Array  # Of the tile that found each.
    rows: Array


def _cuts(found: Found, grid: Grid) -> tuple[Array, Array]:
    """Which boxes a seam may have cut, and which of those the next tile saw all of."""
    cut, covered = np.zeros((2, len(found.scores)), bool)
    for i, (axis, places) in enumerate(((grid.across, found.columns), (grid.down, found.rows))):
        low, high, start = found.boxes[:, i], found.boxes[:, i + 2], axis.starts[places]
        margin = EDGE_PIXELS + EDGE_SHARE * (high - low)
        last = len(axis.starts) - 1
        before = (places > 0) & (low < start + margin)
        after = (places < last) & (high > start + grid.size - margin)
        cut |= before | after
        # Twice the margin, so that the two tiles never both give way.
        covered |= before & (high < axis.starts[places - 1] + grid.size - 2 * margin)
        covered |= after & (low > axis.starts[np.minimum(places + 1, last)] + 2 * margin)
    return cut, covered


def _pairs(found: Found, frames: Array, tiles: Array) -> Array:
    """Pairs of boxes that may be one object, likeliest first."""
    import shapely

    # A row of tiles at a time, with the rows that reach into it, so that no tree grows large.
    order = np.argsort(frames[:, 1], kind="stable")
    tops, size, near = frames[order, 1], frames[0, 3] - frames[0, 1], []
    for top in np.unique(tops):
        first, last, reach = np.searchsorted(tops, [top, top + 1, top + size])
        shapes = shapely.box(*found.boxes[order[first:reach]].T)
        near.append(order[first + shapely.STRtree(shapes).query(shapes[: last - first])])
    a, b = np.hstack(near)
    keep = (tiles[a] < tiles[b]) & (found.classes[a] == found.classes[b])
    a, b = a[keep], b[keep]
    shared = common(frames[a], frames[b])
    iou = paired_iou(common(found.boxes[a], shared), common(found.boxes[b], shared))
    same = np.flatnonzero(iou > SAME_IOU)
    order = np.argsort(-(iou * found.scores[a] * found.scores[b])[same], kind="stable")
    return np.stack([a, b], axis=1)[same[order]]


def _groups(pairs: Array, tiles: Array) -> Array:
    """A group number for each box. A group has at most one box from each tile."""
    group = np.arange(len(tiles))
    # Most pairs have no rival, and need no loop.
    alone = (np.bincount(pairs.ravel(), minlength=len(tiles))[pairs] == 1).all(axis=1)
    group[pairs[alone, 1]] = pairs[alone, 0]
    leader, tile = group.tolist(), tiles.tolist()
    members: dict[int, dict[int, int]] = {}  # For each group: tile to box.
    for a, b in zip(*pairs[~alone].T.tolist(), strict=True):
        a, b = leader[a], leader[b]
        ours, theirs = members.get(a) or {tile[a]: a}, members.get(b) or {tile[b]: b}
        if ours.keys().isdisjoint(theirs):
            for box in theirs.values():
                leader[box] = a
            members[a] = ours | theirs
            members.pop(b, None)
    return np.unique(leader, return_inverse=True)[1]


def merge(found: Found, grid: Grid) -> tuple[Array, Array, Array]:
    """Boxes, scores and classes, best first. Time grows in proportion to their number."""
    frames = grid.frames(found.columns, found.rows)
    found = found._replace(boxes=common(found.boxes, frames))
    cut, covered = _cuts(found, grid)
    keep = ~covered & (sides(found.boxes) > 0).all(axis=1)
    found, frames, cut = Found(*(values[keep] for values in found)), frames[keep], cut[keep]
    if not len(cut):
        return found.boxes, found.scores, found.classes
    tiles = found.rows * len(grid.across.starts) + found.columns
    groups = _groups(_pairs(found, frames, tiles), tiles)

    count = groups.max() + 1
    scores, classes = np.zeros(count, np.float32), np.zeros(count, int)
    np.maximum.at(scores, groups, found.scores)
    classes[groups] = found.classes
    strong = found.scores >= WEAK * scores[groups]
    # Whole views are averaged. If there is none, the parts are put together.
    low, high = np.full((count, 2), np.inf), np.full((count, 2), -np.inf)
    np.minimum.at(low, groups[strong], found.boxes[strong, :2])
    np.maximum.at(high, groups[strong], found.boxes[strong, 2:])
    weights = found.scores * (strong & ~cut)
    total = np.bincount(groups, weights, count)[:, None]
    sums = np.stack([np.bincount(groups, weights * edge, count) for edge in found.boxes.T], axis=1)
    boxes = np.where(total > 0, sums / np.maximum(total, 1e-12), np.hstack([low, high]))
    order = np.argsort(-scores, kind="stable")
    return boxes[order], scores[order], classes[order]
