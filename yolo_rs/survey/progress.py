"""Tells how far a survey has come: on a bar, or in a log by a line now and then."""

import time
from collections.abc import Callable

from yolo_rs import console
from yolo_rs.survey.plan import Block, Scene

# Seconds to the first line, and between the later ones.
FIRST_LINE, BETWEEN_LINES = 10, 60


def _square_km(scene: Scene) -> float:
    if not scene.georef:
        return 0.0
    pixels = (
        scene.cutout.outline.area if scene.cutout else scene.georef.size[0] * scene.georef.size[1]
    )
    return pixels * scene.georef.resolution**2 / 1e6


class Progress:
    def __init__(
        self, scenes: list[Scene], waiting: list[Block], reached: Callable[..., None]
    ) -> None:
        self._reached, self._scenes = reached, len(scenes)
        self._blocks: dict[str, tuple[Scene, int, float]] = {}  # With its tiles and its km².
        self._open: dict[Scene, set[str]] = {}
        keys, self._area = {block.key for block in waiting}, sum(map(_square_km, scenes))
        for scene in scenes:
            per_tile = _square_km(scene) / max(1, sum(block.tiles for block in scene.blocks))
            for block in (block for block in scene.blocks if block.key in keys):
                self._blocks[block.key] = scene, block.tiles, block.tiles * per_tile
                self._open.setdefault(scene, set()).add(block.key)
        self._tiles, self._tiles_done = sum(block.tiles for block in waiting), 0
        self._area_left = sum(area for *_, area in self._blocks.values())
        self._began = time.monotonic()
        self._next_line = self._began + FIRST_LINE

    def finished(self, key: str) -> None:
        scene, tiles, area = self._blocks[key]
        self._tiles_done, self._area_left = self._tiles_done + tiles, self._area_left - area
        self._open[scene].remove(key)
        if not self._open[scene]:
            del self._open[scene]
        now = time.monotonic()
        left = (now - self._began) * (self._tiles / self._tiles_done - 1)
        ground = f"{self._area - self._area_left:,.1f} of {self._area:,.1f} km², " * bool(
            self._area
        )
        scenes = f"{self._scenes - len(self._open):,} of {console.counted(self._scenes, 'scene')}"
        text = f"{scenes}, {ground}{console.duration(left)} left"
        self._reached(self._tiles_done, text)
        if now > self._next_line and not console.has_bars():
            console.say(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {text}.")
            self._next_line = now + BETWEEN_LINES
