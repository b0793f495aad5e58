"""Joins the detections of overlapping tiles, so that each object has one whole box.

Two boxes from two tiles are one object if they agree on the ground that both tiles saw. That holds
whether a seam cuts either, and boxes from one tile are never joined, so neighbours stay apart.
"""

import itertools
from typing import NamedTuple

import numpy as np

from yolo_rs.geometry import Array, oriented
from yolo_rs.geometry.upright import BoxIndex, area, clipped, common, sides
from yolo_rs.inference.tiling import Grid

# A box may be cut if it ends within this many input pixels, plus this share of its side, of a seam.
EDGE_PIXELS, EDGE_SHARE = 3.0, 0.1
SAME_IOU = 0.4
# The same for oriented boxes and points, whose neighbours overlap less and whose views agree less.
SAME_TRUE_IOU = 0.3
# A part that scores less than this share of the best part does not shape the joined box.
WEAK = 0.4


class Found(NamedTuple):
    boxes: Array  # Rows, in the grid's pixels.
    scores: Array
    classes: Array
    columns: Array  # Of the tile that found each.
    rows: Array


def _cuts(found: Found, grid: Grid) -> tuple[Array, Array]:
    """Which boxes a seam may have cut, and which of those the next tile saw all of."""
    cut, covered = np.zeros((2, len(found.scores)), bool)
    for i, (axis, tiles) in enumerate(((grid.across, found.columns), (grid.down, found.rows))):
        low, high, start = found.boxes[:, i], found.boxes[:, i + 2], axis.starts[tiles]
        margin = EDGE_PIXELS + EDGE_SHARE * (high - low)
        last = len(axis.starts) - 1
        before = (tiles > 0) & (low < start + margin)
        after = (tiles < last) & (high > start + grid.size - margin)
        cut |= before | after
        # Twice the margin, so that the two tiles never both give way.
        covered |= before & (high < axis.starts[tiles - 1] + grid.size - 2 * margin)
        covered |= after & (low > axis.starts[np.minimum(tiles + 1, last)] + 2 * margin)
    return cut, covered


def _as_seen_from(
    found: Found, members: Array, across: int, down: int, grid: Grid
) -> tuple[Array, Array]:
    """Which of these boxes the tile so far from their own also saw, and the part that it saw.

    Each class is moved to a place of its own, so that only boxes of one class overlap.
    """
    columns = found.columns[members] + across
    members = members[(columns >= 0) & (columns < len(grid.across.starts))]
    frames = grid.frames(found.columns[members] + across, found.rows[members] + down)
    parts = common(found.boxes[members], frames).astype(np.float64)
    parts[:, 1::2] += found.classes[members, None] * (grid.down.length + 2 * grid.size)
    seen = area(parts) > 0
    return members[seen], parts[seen]


def _true_iou(found: Found, a: Array, b: Array, grid: Grid) -> Array:
    """Of pairs of rectangles, on the ground that both their tiles saw."""
    import shapely

    seen = common(*(grid.frames(found.columns[i], found.rows[i]) for i in (a, b)))
    parts = []
    for members in (a, b):
        shapes, rows = oriented.polygons(found.boxes[members]), found.boxes[members]
        is_cut = ((rows[:, :2] <= seen[:, :2]) | (rows[:, 2:4] >= seen[:, 2:])).any(axis=1)
        shapes[is_cut] = shapely.intersection(shapes[is_cut], shapely.box(*seen[is_cut].T))
        parts.append(shapes)
    return oriented.shapes_iou(*parts)


def _pairs(found: Found, grid: Grid) -> Array:
    """Pairs of boxes that may be one object, likeliest first."""
    reach = [
        int((np.searchsorted(starts, starts + grid.size) - np.arange(len(starts))).max()) - 1
        for starts in (grid.across.starts, grid.down.starts)
    ]
    # A row of tiles at a time, so that no index grows large.
    order = np.argsort(found.rows, kind="stable")
    in_row = np.split(order, np.searchsorted(found.rows[order], range(1, len(grid.down.starts))))
    is_upright = found.boxes.shape[1] == 4
    least = SAME_IOU if is_upright else SAME_TRUE_IOU
    pairs = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    for down, across in itertools.product(range(reach[1] + 1), range(-reach[0], reach[0] + 1)):
        if (down, across) <= (0, 0):  # Each two tiles meet once.
            continue
        for upper, lower in zip(in_row, in_row[down:], strict=False):
            a, ours = _as_seen_from(found, upper, across, down, grid)
            b, theirs = _as_seen_from(found, lower, -across, -down, grid)
            if len(a) and len(b):
                i, j, iou = BoxIndex(theirs, least).near(ours)
                same = found.columns[a[i]] + across == found.columns[b[j]]
                pairs.append((a[i][same], b[j][same], iou[same]))
    a, b, iou = map(np.concatenate, zip(*pairs, strict=True))
    if not is_upright:
        iou = _true_iou(found, a, b, grid)
        a, b, iou = a[iou > least], b[iou > least], iou[iou > least]
    order = np.argsort(-(iou * found.scores[a] * found.scores[b]), kind="stable")
    return np.stack([a, b], axis=1)[order]


def groups_of(pairs: Array, tiles: Array) -> Array:
    """A group number for each box, from pairs in order of merit. A group has one from each tile."""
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


def _joined_upright(found: Found, groups: Array, strong: Array, cut: Array) -> Array:
    """Whole views are averaged. If there is none, the parts are put together."""
    count = groups.max() + 1
    low, high = np.full((count, 2), np.inf), np.full((count, 2), -np.inf)
    np.minimum.at(low, groups[strong], found.boxes[strong, :2])
    np.maximum.at(high, groups[strong], found.boxes[strong, 2:])
    weights = found.scores * (strong & ~cut)
    total = np.bincount(groups, weights, count)[:, None]
    sums = np.stack([np.bincount(groups, weights * edge, count) for edge in found.boxes.T], axis=1)
    return np.where(total > 0, sums / np.maximum(total, 1e-12), np.hstack([low, high]))


def best_of_each(groups: Array, merits: Array) -> Array:
    """For each group, the index of its member of most merit."""
    order = np.lexsort((-merits, groups))
    return order[np.flatnonzero(np.diff(groups[order], prepend=-1))]


def in_parts(groups: Array, best: Array, strong: Array, cut: Array) -> dict[int, list[int]]:
    """The groups that have no whole view and several parts, each with those parts."""
    parts: dict[int, list[int]] = {}
    for member in np.flatnonzero(strong & cut[best][groups]).tolist():
        parts.setdefault(int(groups[member]), []).append(member)
    return {group: members for group, members in parts.items() if len(members) > 1}


def _joined_by_corners(found: Found, groups: Array, strong: Array, cut: Array, shape: str) -> Array:
    """The best whole view. If there is none, the rectangle of least area round the parts."""
    best = best_of_each(groups, found.scores + (strong & ~cut))
    rows = found.boxes[best]
    for group, members in in_parts(groups, best, strong, cut).items() if shape != "point" else ():
        rectangle = oriented.around(found.boxes[members, 4:].reshape(-1, 2))
        rows[group] = oriented.as_rows(rectangle[None])[0]
    return rows


def merge(found: Found, grid: Grid, shape: str = "upright") -> tuple[Array, Array, Array]:
    """Rows, scores and classes, best first. Time grows in proportion to their number."""
    found = found._replace(boxes=clipped(found.boxes, grid.frames(found.columns, found.rows)))
    cut, covered = _cuts(found, grid)
    keep = ~covered & (sides(found.boxes) > 0).all(axis=1)
    found, cut = Found(*(values[keep] for values in found)), cut[keep]
    if not len(cut):
        return found.boxes, found.scores, found.classes
    tiles = found.rows * len(grid.across.starts) + found.columns
    groups = groups_of(_pairs(found, grid), tiles)
    best = best_of_each(groups, found.scores)
    scores, classes = found.scores[best], found.classes[best]
    strong = found.scores >= WEAK * scores[groups]
    if shape == "upright":
        rows = _joined_upright(found, groups, strong, cut)
    else:
        rows = _joined_by_corners(found, groups, strong, cut, shape)
    order = np.argsort(-scores, kind="stable")
    return rows[order], scores[order], classes[order]
