"""Cuts scenes into blocks: the pieces of work that are handed out, stored and resumed."""

import contextlib
import dataclasses
import functools
import hashlib
import itertools
import math
import os
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from yolo_rs import addresses
from yolo_rs.imagery import policy, sources
from yolo_rs.imagery.image import Cutout, Image, Outline
from yolo_rs.inference.detector import Detector
from yolo_rs.inference.tiling import Grid, Part

if TYPE_CHECKING:
    from yolo_rs.imagery.geography import Georeference

# A scene has about this many blocks, as far as each then has from so few to so many tiles. Small
# blocks spread one scene over many workers. Large ones read less ground twice.
BLOCKS_PER_SCENE, FEWEST_TILES, MOST_TILES = 32, 36, 400


@dataclasses.dataclass(frozen=True, eq=False)
class Block:
    """All that a worker needs to know of it."""

    key: str  # Equal for equal model, settings, pixels and place.
    path: str = dataclasses.field(repr=False)  # Absolute, or an address with its token.
    scale: np.ndarray | None
    grid: Grid | None = None  # Without one, the block is a whole image that fits the input.
    part: Part | None = None
    outline: Outline | None = None

    @property
    def tiles(self) -> int:
        return len(self.part.rows) * len(self.part.columns) if self.part else 1


class Scan(NamedTuple):
    """A scene at one scale."""

    detector: Detector  # It says which classes are looked for at that scale.
    shown: policy.Presentation
    blocks: list[Block]


@dataclasses.dataclass(eq=False)
class Scene:
    given: str = dataclasses.field(repr=False)  # As the user named it.
    path: str = dataclasses.field(repr=False)
    georef: "Georeference | None"
    cutout: Cutout | None
    scans: list[Scan]
    date: str  # As its metadata has it.

    @functools.cached_property
    def blocks(self) -> list[Block]:
        return [block for scan in self.scans for block in scan.blocks]

    @property
    def name(self) -> str:
        return addresses.public(self.given)


def _spans(count: int, longest: float) -> list[range]:
    edges = np.linspace(0, count, 1 + math.ceil(count / max(longest, 1))).round().astype(int)
    return [range(*pair) for pair in itertools.pairwise(edges.tolist())]


def _parts(grid: Grid, image: Image, outline: Outline | None) -> list[Part]:
    if not image.random_access:
        return [grid.whole]
    wanted = np.clip(len(grid) / BLOCKS_PER_SCENE, FEWEST_TILES, MOST_TILES)
    columns, rows = map(len, grid.whole)
    across = _spans(columns, columns if image.is_striped else math.ceil(wanted**0.5))
    parts = [Part(c, r) for r in _spans(rows, round(wanted / len(across[0]))) for c in across]
    return [p for p in parts if any(grid.wanted(p.columns, row, outline) for row in p.rows)]


def scene(passes: list[Detector], source: str | Cutout, settings: str) -> Scene:
    """`settings` stands for the model, and all else that the results depend on."""
    given, cutout = (source.path, source) if isinstance(source, Cutout) else (source, None)
    path, outline = (
        given if addresses.is_address(given) else os.path.abspath(given),
        cutout and cutout.outline,
    )
    with contextlib.closing(sources.open_image(source, None)) as image:
        facts = settings, image.fingerprint(), cutout and (cutout.window, cutout.outline.wkb)
        scans = []
        for detector in passes:
            shown = detector.presentation(image, source)
            grid = detector.grid(image, source, shown) if shown.tiled else None
            scale = None if shown.scale is None else shown.scale.tolist()
            overlap = policy.overlap_for(detector.spec, detector.viewing)
            start = hashlib.sha256(repr((facts, scale, overlap)).encode()).hexdigest()[:32]
            parts = _parts(grid, image, outline) if grid else [None]
            blocks = [Block(f"{start} {p}", path, shown.scale, grid, p, outline) for p in parts]
            scans.append(Scan(detector, shown, blocks))
        return Scene(given, path, image.georef, cutout, scans, image.date)
