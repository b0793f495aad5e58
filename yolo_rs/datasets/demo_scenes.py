"""Draws a synthetic port from above: ships at piers, tanks on the quay, and an airfield behind.

Everything is laid out along and across the shore, which lies at a random angle to the image.
"""

from collections.abc import Sequence
from typing import TypeAlias

import cv2
import numpy as np
from numpy.typing import ArrayLike

from yolo_rs.geometry import Array

CLASSES = ("aircraft", "storage tank", "ship")
AIRCRAFT, TANK, SHIP = range(3)
SIZE = 320

_Half: TypeAlias = Sequence[tuple[float, float]]
# Half outlines, nose to tail, in lengths. They are mirrored about the long axis.
_WINGS = [
    (0.13, 0.04), (-0.11, 0.42), (-0.17, 0.42), (-0.06, 0.13), (-0.06, 0.03), (-0.36, 0.02),
    (-0.46, 0.17), (-0.5, 0.17), (-0.47, 0),
]  # fmt: skip
_FUSELAGE = [(0.5, 0), (0.47, 0.03), (0.39, 0.052), (-0.25, 0.052), (-0.5, 0.012)]
_FIN = [(-0.3, 0.004), (-0.4, 0.03), (-0.5, 0.02)]
_HULL = [(0.5, 0), (0.45, 0.08), (0.3, 0.15), (-0.44, 0.15), (-0.5, 0.11)]
_CIRCLE = [(np.cos(a) / 2, np.sin(a) / 2) for a in np.linspace(0, np.pi, 14)]
_PAINTS = np.array([(186, 62, 50), (46, 96, 160), (226, 160, 56), (58, 132, 104), (206, 206, 200)])
_CROPS = np.array([(104, 132, 72), (132, 146, 82), (172, 158, 106), (84, 116, 66), (146, 124, 92)])


def _turning(angle: float) -> Array:
    return np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])


def _shape(half: _Half, centre: ArrayLike, length: float, angle: float = 0.0) -> Array:
    points = np.array([*half, *((x, -y) for x, y in reversed(half))]) * length
    return points @ _turning(angle) + centre


def _rectangle(centre: ArrayLike, length: float, width: float, angle: float = 0.0) -> Array:
    return _shape([(length / 2, width / 2), (-length / 2, width / 2)], centre, 1, angle)


class Scene:
    """`image` is RGB. `objects` has each one's class and four corners."""

    def __init__(self, random: np.random.Generator, width: int = SIZE) -> None:
        """In a wider scene than the usual square, the shore runs from side to side."""
        self._random, self._size = random, np.array([width, SIZE])
        self._reach = int(0.72 * width)  # Of the layout, from the middle along the shore.
        self._sun = _turning(random.uniform(0, 2 * np.pi))[0]
        angle, self._shore = random.uniform(0, 2 * np.pi), random.uniform(-90, 0)
        if width > SIZE:
            angle, self._shore = np.pi - 90 / width, -25
        self._turn = _turning(angle)
        self.objects: list[tuple[int, Array]] = []
        self.image = self._sea()
        self._band(0, 2 * self._reach, _CROPS[0] + random.uniform(-8, 8, 3))
        self._fields(165)
        self._airfield(64)
        self._quay()
        self._harbour()
        grain = 2.5 * self._noise(24) + 2 * self._noise(SIZE)
        self.image = cv2.add(self.image, cv2.merge([np.round(grain)] * 3), dtype=cv2.CV_8U)

    def _noise(self, cells: int) -> Array:
        coarse = self._random.standard_normal(self._size[::-1] * cells // SIZE, np.float32)
        return cv2.resize(coarse, self._size.tolist(), interpolation=cv2.INTER_CUBIC)

    def _in_image(self, points: Array) -> Array:
        return (points + (0, self._shore)) @ self._turn + self._size / 2

    def _fill(self, outline: Array, colour: ArrayLike) -> None:
        corners = np.round((self._in_image(outline) - 0.5) * 16).astype(np.int32)
        cv2.fillPoly(self.image, [corners], np.clip(colour, 0, 255).tolist(), cv2.LINE_AA, shift=4)

    def _shadow(self, outline: Array, height: float, colour: ArrayLike = (74, 78, 84)) -> None:
        self._fill(outline + height * self._sun, colour)

    def _band(self, inland: float, width: float, colour: ArrayLike) -> None:
        self._fill(_rectangle((0, inland + width / 2), 2 * self._reach, width), colour)

    def _places(self, least: float, most: float) -> Array:
        """Along the shore, from so little to so much apart."""
        places = (
            np.cumsum(self._random.uniform(least, most, int(2 * self._reach / least))) - self._reach
        )
        return places[places < self._reach] - least / 2

    def _label(self, kind: int, corners: Array) -> bool:
        """Whether an object may stand here. None is put across the image's edge."""
        corners = self._in_image(corners)
        if fits := bool(corners.min() >= 0 and (corners <= self._size).all()):
            self.objects.append((kind, corners))
        return fits

    def _sea(self) -> Array:
        x, y = (np.arange(side, dtype=np.float32) - side / 2 for side in self._size)
        inland = np.add.outer(y * self._turn[1, 1], x * self._turn[1, 0]) - self._shore
        depth = np.clip(60 - 1.3 * inland + 12 * self._noise(6), 0, 255).astype(np.uint8)
        sea = np.linspace((70, 150, 158), (22, 70, 112), 256) + self._random.uniform(-10, 10, 3)
        return sea.astype(np.uint8)[depth]

    def _fields(self, inland: float) -> None:
        for along in self._places(40, 70):
            crop = self._random.choice(_CROPS) + self._random.uniform(-8, 8)
            self._fill(_rectangle((along, inland + 100), 70, 180), crop)
            for tree in self._random.uniform((-38, 4), (-32, 90), (7, 2)) + (along, inland):
                crown = _shape(_CIRCLE, tree, self._random.uniform(6, 11))
                self._shadow(crown, 2, (44, 62, 44))
                self._fill(crown, np.add((56, 94, 54), self._random.uniform(-8, 14)))

    def _airfield(self, inland: float) -> None:
        self._band(inland, 64, np.add((146, 146, 144), self._random.uniform(-14, 10)))
        self._band(inland + 60, 0.2, (214, 184, 84))
        self._band(inland + 76, 20, (84, 86, 90))
        for along in range(-self._reach, self._reach, 22):
            self._fill(_rectangle((along, inland + 86), 10, 0.4), (226, 226, 222))
        heading = self._random.uniform(0, 2 * np.pi)
        for along in self._places(54, 84):
            centre, length = np.array([along, inland + 30]), self._random.uniform(36, 52)
            angle = heading + self._random.normal(0, 0.25)
            if self._label(AIRCRAFT, _rectangle(centre, length, 0.84 * length, angle)):
                self._aircraft(centre, length, angle)

    def _aircraft(self, centre: Array, length: float, angle: float) -> None:
        wings, body, fin = (_shape(h, centre, length, angle) for h in (_WINGS, _FUSELAGE, _FIN))
        paint = self._random.choice(_PAINTS[:4])
        self._shadow(wings, 2.5)
        self._shadow(body, 2.5)
        for engine in _shape([(0.07, 0.17)], centre, length, angle):
            self._fill(_rectangle(engine, 0.1 * length, 0.03 * length, angle), paint)
        self._fill(wings, (216, 220, 226))
        self._fill(body, (248, 248, 248))
        self._fill(fin, paint)

    def _quay(self) -> None:
        self._band(0, 48, np.add((176, 168, 152), self._random.uniform(-12, 10)))
        self._band(49, 7, (92, 94, 98))
        for along in self._places(42, 58):
            centre, side = np.array([along, 25]), self._random.uniform(26, 37)
            bund = _rectangle(centre, side, side)
            if self._random.random() < 0.6 and self._label(TANK, bund):
                self._fill(bund, (104, 98, 92))
                self._shadow(_shape(_CIRCLE, centre, 0.72 * side), 2, (62, 62, 66))
                for share, grey in ((0.74, 244), (0.62, 206), (0.54, 230), (0.06, 150)):
                    self._fill(_shape(_CIRCLE, centre, share * side), np.full(3, grey))
            else:  # A warehouse, which is not to be found.
                roof = 0.55 * self._random.choice(_PAINTS) + 70
                self._shadow(_rectangle(centre, side, 22), 3)
                self._fill(_rectangle(centre, side, 22), roof)
                self._fill(_rectangle(centre + (0, 5.5), side, 11), 0.85 * roof)

    def _harbour(self) -> None:
        angle = -np.pi / 2 + self._random.uniform(-0.35, 0.35)
        seaward, across = _turning(angle)
        for along in self._places(60, 90):
            self._fill(_rectangle((along, 0) + 31 * seaward, 66, 5, angle), (190, 182, 166))
            for side in (-1, 1):
                length = self._random.uniform(40, 58)
                berth = (along, -8) + length / 2 * seaward + side * (5 + 0.15 * length) * across
                if self._random.random() < 0.8:
                    self._ship(berth, length, angle + np.pi * self._random.integers(2))
        for along in self._places(80, 160):
            centre = np.array([along, self._random.uniform(-150, -108)])
            self._ship(centre, self._random.uniform(40, 68), self._random.uniform(0, 2 * np.pi))

    def _ship(self, centre: Array, length: float, angle: float) -> None:
        if not self._label(SHIP, _rectangle(centre, length, 0.3 * length, angle)):
            return
        forward, hull = length * _turning(angle)[0], _shape(_HULL, centre, length, angle)
        self._shadow(hull, 2, (22, 58, 80))
        self._fill(hull, (228, 228, 224))
        self._fill(_shape(_HULL, centre, 0.86 * length, angle), 0.6 * self._random.choice(_PAINTS))
        for bay in np.arange(-0.17, 0.3, 0.11):
            cargo = _rectangle(centre + bay * forward, 0.07 * length, 0.17 * length, angle)
            self._fill(cargo, self._random.choice(_PAINTS))
        bridge = _rectangle(centre - 0.33 * forward, 0.09 * length, 0.24 * length, angle)
        self._fill(bridge, (250, 250, 250))
