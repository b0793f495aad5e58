"""Which bands of an image a model sees, and how their values become 8 bits."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import cv2
import numpy as np

from yolo_rs.boxes import Array
from yolo_rs.config import DEEP_STRETCH, parse_stretch
from yolo_rs.console import counted

RGB = ("red", "green", "blue")
ALPHA = "alpha"


class Misfit(ValueError):
    """An image does not have the bands that are asked for."""


class Bands(NamedTuple):
    indexes: tuple[int, ...] = ()  # From 1. Without any: red, green and blue, or one grey band.
    stretch: str = "auto"
    expected: int = 0  # If above 0, an image must have this many bands beside alpha.
    for_show: bool = False  # Nobody's result depends on it, so the first bands will do.

    def choose(self, roles: Sequence[str]) -> tuple[int, ...]:
        """The bands to read from an image whose bands have these roles."""
        data = data_bands(roles)
        has = f"it has {counted(len(data), 'band')}"
        if self.expected and self.expected != len(data):
            raise Misfit(
                f"{has}, and the model was trained on bands {listed(self.indexes)} of "
                f"{self.expected}; if it holds the same ones, name them with --bands"
            )
        if self.indexes:
            if max(self.indexes) > len(roles):
                raise Misfit(f"{has}, and --bands asks for band {max(self.indexes)}")
            return self.indexes
        if all(colour in roles for colour in RGB):
            return tuple(roles.index(colour) + 1 for colour in RGB)
        if len(data) in (1, 3) or self.for_show:
            return data[:3] if len(data) > 2 else data[:1]
        raise Misfit(
            f"{has} and does not say which are red, green and blue, which the model needs; "
            "name them, as in --bands=3,2,1"
        )

    def limits(self, dtype: np.dtype, sample: Callable[[], Array]) -> Array | None:
        """The values that become 0 and 255 in each band, [2, bands or 1]. None leaves them.

        `sample` gives valid pixels from all over the image, [bands, n].
        """
        if self.stretch == "auto" and dtype == np.uint8:
            return None
        low, high, is_share = parse_stretch(
            DEEP_STRETCH if self.stretch == "auto" else self.stretch
        )
        if not is_share:
            if dtype == np.uint8 and high > 255:
                raise Misfit(
                    f"it has 8 bits, and the model stretches from {low:g} to {high:g}; "
                    "--stretch=auto takes it as it is"
                )
            return np.array([[low], [high]])
        values = sample()
        return np.percentile(values, [low, high], axis=1) if values.size else np.array([[0], [1]])


def data_bands(roles: Sequence[str]) -> tuple[int, ...]:
    return tuple(i for i, role in enumerate(roles, 1) if role != ALPHA) or (1,)


def listed(indexes: Sequence[int]) -> str:
    return ",".join(map(str, indexes))


def stretch(planes: Array, limits: Array | None) -> list[Array]:
    """[bands, height, width] to uint8 planes."""
    if limits is None:
        return list(planes)
    if planes.dtype not in (np.uint8, np.uint16, np.int16, np.float32, np.float64):
        planes = planes.astype(np.float64)
    result = []
    for plane, low, high in zip(planes, *np.broadcast_to(limits, (2, len(planes))), strict=True):
        gain = 255 / (high - low) if high > low else 0.0
        if plane.dtype.kind == "f":  # OpenCV rounds through 32-bit integers, which would wrap.
            plane = np.clip(plane, low, high)
        result.append(cv2.addWeighted(plane, gain, plane, 0, -low * gain, dtype=cv2.CV_8U))
    return result
