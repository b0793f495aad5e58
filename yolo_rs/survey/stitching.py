"""Makes one feature of each object, where scenes overlap or an object lies across their edge.

Each spot of ground belongs to one scene: the sharpest, and among equals the one in which it lies
furthest from an edge. An object counts if the scene that owns its ground found it, so overlaps add
no second chance to be found. Views from two scenes are one object if they agree on the ground that
both saw, as at the seams of tiles. That keeps an object on the border between two owners single.
"""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import shapely

from yolo_rs.geometry import Array, oriented, upright
from yolo_rs.imagery import outlines
from yolo_rs.imagery.geography import Georeference
from yolo_rs.imagery.image import Outline
from yolo_rs.inference import merging
from yolo_rs.inference.detections import Detections

# A scene's edge stops counting against it at this many input pixels.
DEEP = 200


class Sight(NamedTuple):
    """What one scene showed."""

    found: Detections
    seen: Outline  # Its data, in its pixels.
    gain: float  # Input pixels for one of those.
    date: str

    @property
    def georef(self) -> Georeference:
        assert self.found.georef
        return self.found.georef

    @property
    def margin(self) -> float:
        """An object that ends this near to the edge may be cut."""
        return max(merging.EDGE_PIXELS / self.gain, 1.5)

    def cut(self) -> Array:
        if self.found.shape == "point":
            return np.zeros(len(self.found), bool)
        shapely.prepare(inner := self.seen.buffer(-self.margin))
        return ~shapely.contains(inner, outlines.rectangles(self.found.boxes))


def neighbours(sights: list[Sight]) -> list[tuple[int, int]]:
    """The pairs of scenes that overlap or touch."""
    grounds = [s.georef.outline_on_earth(s.seen.convex_hull.buffer(s.margin, 1)) for s in sights]
    pairs = shapely.STRtree(grounds).query(grounds, "intersects")
    return [(a, b) for a, b in pairs.T.tolist() if a < b]


def _moved(points: Array, source: Sight, target: Sight) -> Array:
    return target.georef.to_pixels(source.georef.to_ground(points), source.georef.crs)


def moved(outline: Outline, source: Sight, target: Sight) -> Outline:
    """From one scene's pixels to another's."""
    if source.georef.crs != target.georef.crs:
        outline = shapely.segmentize(outline, max(source.georef.size) / 32)
    return outlines.polygonal(shapely.transform(outline, lambda xy: _moved(xy, source, target)))


def _touching(sight: Sight, outline: Outline) -> Array:
    (left, top, right, bottom), boxes = outline.bounds, sight.found.boxes
    return np.flatnonzero(
        ((boxes[:, :2] < (right, bottom)) & (boxes[:, 2:] > (left, top))).all(axis=1)
    )


def _on_both(corners: Array, cut: Array, other: Outline, both: Outline, margin: float) -> Array:
    """What of these rectangles lies on the ground of both scenes.

    Scenes that only touch share a strip along their edge. A cut object is drawn out across it.
    """
    shapes = shapely.polygons(corners)
    ends = shapely.get_coordinates(shapely.shortest_line(shapely.centroid(shapes[cut]), other))
    ways = ends[1::2] - ends[::2]
    ways *= 2 * margin / np.maximum(np.linalg.norm(ways, axis=1, keepdims=True), 1e-9)
    stretched = np.concatenate([corners[cut], corners[cut] + ways[:, None]], axis=1)
    shapes[cut] = shapely.convex_hull(shapely.multipoints(stretched))
    shapely.prepare(both)
    partly = ~shapely.contains(both, shapes)
    shapes[partly] = shapely.intersection(shapes[partly], both)
    return shapes


class _Views:
    """Every detection of every scene, under one numbering."""

    def __init__(self, sights: list[Sight]) -> None:
        counts = [len(sight.found) for sight in sights]
        self.sights, self.first = sights, np.cumsum([0, *counts])
        self.scene = np.repeat(np.arange(len(sights), dtype=np.int32), counts)
        self.scores = np.concatenate([sight.found.scores for sight in sights])
        self.cut = np.concatenate([sight.cut() for sight in sights])
        # Its own scene's claim to its ground, and the strongest other claim, with whose that is.
        self.claim, self.rival = np.full((2, len(self.scene)), -np.inf)
        self.rival_scene = np.full(len(self.scene), -1, np.int32)
        self._deep = DEEP * min(sight.georef.resolution / sight.gain for sight in sights)

    def _claims(self, scene: int, seen: Outline, points: Array, resolution: float) -> Array:
        """A scene's claim to points. They and its outline are in pixels of this resolution."""
        sight = self.sights[scene]
        depth = shapely.distance(shapely.points(points), seen.boundary) * resolution
        # The network gains nothing from pixels that are finer than its own.
        blur = sight.georef.resolution / min(sight.gain, 1)
        claims = np.minimum(depth, self._deep) / float(f"{blur:.2g}") + 1e-3 * depth - 1e-4 * scene
        return np.where(shapely.intersects_xy(seen, points), claims, -np.inf)

    def compare(self, a: int, b: int) -> Iterator[tuple[Array, Array, Array]]:
        """Notes the two scenes' claims, and yields the views that may be one object, with merit.

        All is in the pixels of the first.
        """
        frame, other = self.sights[a], self.sights[b]
        resolution = frame.georef.resolution
        margin = max(frame.margin, other.margin * other.georef.resolution / resolution)
        seen = {a: frame.seen, b: moved(other.seen, other, frame)}
        both = seen[a].buffer(margin, 1) & seen[b].buffer(margin, 1)
        if not both.area:
            return
        sides = []
        for own, rival, near in ((a, b, both), (b, a, moved(both, frame, other))):
            found = self.sights[own].found.where(rows := _touching(self.sights[own], near))
            numbers, corners = self.first[own] + rows, found.corners.astype(float)
            corners = corners if own == a else _moved(corners, other, frame)
            self.claim[numbers], claims = (
                self._claims(scene, seen[scene], corners.mean(axis=1), resolution)
                for scene in (own, rival)
            )
            stronger = claims > self.rival[numbers]
            self.rival[numbers[stronger]], self.rival_scene[numbers[stronger]] = (
                claims[stronger],
                rival,
            )
            if found.shape == "point":
                shapes = shapely.polygons(corners)
            else:
                shapes = _on_both(corners, self.cut[numbers], seen[rival], both, margin)
            sides.append((numbers, found.classes, shapes))
        (ours, our_classes, our_shapes), (theirs, their_classes, their_shapes) = sides
        pairs = shapely.STRtree(their_shapes).query(our_shapes)
        i, j = pairs[:, our_classes[pairs[0]] == their_classes[pairs[1]]]
        iou = oriented.shapes_iou(our_shapes[i], their_shapes[j])
        i, j, iou = (values[iou > merging.SAME_TRUE_IOU] for values in (ours[i], theirs[j], iou))
        yield i, j, iou * self.scores[i] * self.scores[j]

    def put_together(self, members: list[int], best: int) -> None:
        """Makes the best part's row the box round all the parts."""
        frame, points = self.sights[self.scene[best]], []
        for member in members:
            sight = self.sights[self.scene[member]]
            corners = sight.found.where(np.array([member - self.first[self.scene[member]]])).corners
            points.append(_moved(corners[0].astype(float), sight, frame))
        outline = np.vstack(points)
        corners = (
            oriented.around(outline)
            if frame.found.shape == "oriented"
            else upright.corners(np.r_[outline.min(0), outline.max(0)][None])[0]
        )
        rows = frame.found.rows
        rows[best - self.first[self.scene[best]]] = oriented.as_rows(corners[None])[
            0, : rows.shape[1]
        ]


def stitch(sights: list[Sight], pairs: list[tuple[int, int]]) -> list[Detections]:
    """What is left of each scene's detections once these pairs of scenes have been compared."""
    if not (pairs and any(len(sight.found) for sight in sights)):
        return [sight.found for sight in sights]
    views = _Views(sights)
    links = [(np.zeros(0, int), np.zeros(0, int), np.zeros(0))]
    links += [link for pair in pairs for link in views.compare(*pair)]
    a, b, merit = map(np.concatenate, zip(*links, strict=True))
    groups = merging.groups_of(np.c_[a, b][np.argsort(-merit, kind="stable")], views.scene)

    scores = views.scores[merging.best_of_each(groups, views.scores)]
    strong = views.scores >= merging.WEAK * scores[groups]
    best = merging.best_of_each(groups, np.maximum(views.claim, 0) + 1e9 * (strong & ~views.cut))
    owner = np.where(views.rival > views.claim, views.rival_scene, views.scene)[best]
    counts = np.bincount(groups, views.scene == owner[groups]) > 0
    # Even a faint part tells how far an object reaches past the edge.
    for group, members in merging.in_parts(groups, best, np.ones_like(strong), views.cut).items():
        views.put_together(members, best[group])
    is_kept = np.zeros(len(groups), bool)
    is_kept[best[counts]] = True
    return [
        dataclasses.replace(sight.found, scores=scores[groups[start:end]]).where(is_kept[start:end])
        for sight, start, end in zip(sights, views.first, views.first[1:], strict=False)
    ]
