"""Shows the network a sample of some imagery at several scales, and notes what it finds."""

import contextlib
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np

from yolo_rs import machine
from yolo_rs.config import MAX_SCALE
from yolo_rs.errors import BadFile, UserError
from yolo_rs.geometry import Array, centres, oriented
from yolo_rs.geometry.letterbox import PAD_VALUE
from yolo_rs.imagery import policy
from yolo_rs.imagery.bands import Bands, Misfit
from yolo_rs.imagery.image import Cutout, Window
from yolo_rs.imagery.sources import Source, open_image
from yolo_rs.inference.runners import Runner
from yolo_rs.spec import Imagery, ModelSpec

# The scales that are tried, as factors of the one that the model would otherwise use.
FACTORS = (1 / 8, 1 / 4, 1 / 2, 1, 2, 4)
# A scale gets this share of the tiles that would cover all the imagery, within these limits.
SHARE_OF_TILES, FEWEST_TILES, MOST_TILES = 0.1, 3, 24
# Small images lie side by side on a tile, up to this many across.
MOST_ACROSS = 4
_UNREADABLE = BadFile, Misfit, UserError  # Detection itself reports these.


class Subject(NamedTuple):
    """An image, without its pixels."""

    resolution: float | None
    longest: int


class Sightings(NamedTuple):
    """One row for each detection."""

    scales: Array  # At which it was seen.
    sizes: Array  # The side of a square as large as it, in image pixels.
    lengths: Array  # Its longer side, likewise.
    scores: Array
    classes: Array
    views: Array  # Equal for those of one image at one scale.


class Sample:
    """A scale is in input pixels for one of the images. If their ground resolutions differ, it is
    for a pixel of the median `resolution`.
    """

    def __init__(self, spec: ModelSpec, bands: Bands, images: Sequence[Source | BadFile]) -> None:
        self._spec, self._bands = spec, bands
        self._sources = [image for image in images if not isinstance(image, BadFile)]
        subjects = [*filter(None, map(_measure, self._spread(MOST_TILES)))]
        known = [subject.resolution for subject in subjects if subject.resolution]
        self.resolution = float(np.median(known)) if known else None
        # In metres a pixel. An image without a georeference may be of any fineness.
        self.finest = min((subject.resolution or 0.0 for subject in subjects), default=0.0)
        self.longest = float(np.median([s.longest for s in subjects] or [spec.image_size]))
        self.usual = spec.imagery.scale or 1.0
        if self.resolution and spec.imagery.resolution:
            self.usual = min(self.resolution / spec.imagery.resolution, MAX_SCALE)

    def imagery_at(self, scale: float) -> Imagery:
        return Imagery(scale, 0, self.resolution and self.resolution / scale)

    def _spread(self, count: int) -> list[Source]:
        """Files are often sorted by what they show, so these are taken at even steps."""
        count = min(count, len(self._sources))
        return [
            self._sources[(2 * i + 1) * len(self._sources) // (2 * count)] for i in range(count)
        ]

    def _plan(self) -> tuple[int, dict[float, tuple[int, int]]]:
        """How many images to read. For each scale: the views across a tile, and their number."""
        size, images, plan = self._spec.image_size, len(self._sources), {}
        for factor in FACTORS:
            scale = self.usual * factor
            side = self.longest * scale / size
            if scale > MAX_SCALE or (factor < 1 and side < 1 / MOST_ACROSS):
                continue
            across = int(np.clip(1.05 / side, 1, MOST_ACROSS))
            everything = images * math.ceil(side * across / 1.05) ** 2
            tiles = np.clip(SHARE_OF_TILES * everything / across**2, FEWEST_TILES, MOST_TILES)
            plan[scale] = across, min(everything, round(tiles) * across**2)
        return min(images, max(views for _, views in plan.values())), plan

    def _views(self, source: Source, wanted: list[tuple[float, int, int]]) -> list[Array | None]:
        """For each scale, side and number: a square of the image, or None where it has no data."""
        try:
            with contextlib.closing(open_image(source, self._bands)) as image:
                area = source.window if isinstance(source, Cutout) else (0, 0, *image.size)
                views = []
                for scale, side, number in wanted:
                    gain = policy.trained_scale(self.imagery_at(scale), image.georef)
                    view = image.read(_window(area, side / gain, number), side, side)
                    views.append(view.pixels if view.valid is None or view.valid.any() else None)
                return views
        except _UNREADABLE:
            return [None] * len(wanted)

    def look(self, runner: Runner, score: float) -> Sightings:
        """What the network finds above this score."""
        size, (count, plan) = self._spec.image_size, self._plan()
        wanted: list[list[tuple[float, int, int]]] = [[] for _ in range(count)]
        for scale, (across, total) in plan.items():
            for number in range(total):
                wanted[(2 * number + 1) * count // (2 * total)].append(
                    (scale, size // across, number)
                )
        by_scale: dict[float, list[tuple[int, Array]]] = {scale: [] for scale in plan}
        with ThreadPoolExecutor(machine.cores()) as pool:
            for i, own in enumerate(pool.map(self._views, self._spread(count), wanted)):
                for (scale, *_), view in zip(wanted[i], own, strict=True):
                    by_scale[scale] += [] if view is None else [(i, view)]
        tiles = [
            (scale, across, by_scale[scale][first : first + across**2])
            for scale, (across, _) in plan.items()
            for first in range(0, len(by_scale[scale]), across**2)
        ]
        squares = [_sheet([view for _, view in views], across, size) for _, across, views in tiles]
        parts = [Sightings(*np.zeros((4, 0)), *np.zeros((2, 0), int))]
        for (scale, across, views), (rows, scores, classes) in zip(
            tiles, runner(np.stack(squares), score) if squares else (), strict=True
        ):
            sides = oriented.sides(oriented.corners_of(rows)) / scale
            column, row = np.clip(centres(rows) // (size // across), 0, across - 1).astype(int).T
            images = np.array([i for i, _ in views]).take(row * across + column, mode="clip")
            measures = np.full(len(rows), scale), np.sqrt(sides.prod(axis=1)), sides.max(axis=1)
            views_of = images * len(plan) + [*plan].index(scale)
            parts.append(Sightings(*measures, scores, classes.astype(int), views_of))
        return Sightings(*map(np.concatenate, zip(*parts, strict=True)))


def _measure(source: Source) -> Subject | None:
    try:
        with contextlib.closing(open_image(source, None)) as image:
            resolution = image.georef.resolution if image.georef else None
            if not isinstance(source, Cutout):
                return Subject(resolution, image.longest)
            left, top, right, bottom = source.window
            return Subject(resolution, max(right - left, bottom - top))
    except _UNREADABLE:
        return None


def _window(area: Window, sides: Array, number: int) -> Window:
    """Windows of successive numbers spread evenly over the area, by the R2 sequence (Roberts)."""
    share = (0.5 + number * np.array([0.7548777, 0.5698403])) % 1
    sides = np.maximum(np.round(sides), 1)
    start = area[:2] + np.round(share * np.maximum(np.subtract(area[2:], area[:2]) - sides, 0))
    left, top, right, bottom = np.concatenate([start, start + sides]).astype(int).tolist()
    return left, top, right, bottom


def _sheet(views: list[Array], across: int, size: int) -> Array:
    sheet, side = np.full((size, size, views[0].shape[2]), PAD_VALUE, np.uint8), size // across
    for number, view in enumerate(views):
        top, left = (side * index for index in divmod(number, across))
        sheet[top : top + side, left : left + side] = view
    return sheet
