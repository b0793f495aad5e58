"""Which bands of an image a model sees, and how their values become 8 bits."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from yolo_rs.config import ROBUST
from yolo_rs.console import counted
from yolo_rs.geometry import Array
from yolo_rs.imagery import stretching

RGB = ("red", "green", "blue")
ALPHA = "alpha"
# GDAL tags the fourth band of an 8-bit image as alpha, though it is often near infrared.
DATA_TAGGED_ALPHA = "data tagged alpha"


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
        if self.expected and self.expected not in (
            len(data),
            len(data) - roles.count(DATA_TAGGED_ALPHA),
        ):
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
        data = tuple(i for i in data if roles[i - 1] != DATA_TAGGED_ALPHA)
        if len(data) in (1, 3) or self.for_show:
            return data[:3] if len(data) > 2 else data[:1]
        raise Misfit(
            f"{has} and does not say which are red, green and blue, which the model needs; "
            "name them, as in --bands=3,2,1"
        )

    def limits(self, dtype: np.dtype, sample: Callable[[], Array]) -> Array | None:
        """The values that become 0 and 255 in each band, [2, bands or 1]. None leaves them.

        `sample` gives rows of valid pixels from all over the image, [bands, n].
        """
        if self.stretch == "auto" and dtype == np.uint8:
            return None
        rule = ROBUST if self.stretch == "auto" else self.stretch
        if fixed := stretching.fixed_limits(rule):
            if dtype == np.uint8 and fixed[1] > 255:
                raise Misfit(
                    f"it has 8 bits, and the model stretches from {fixed[0]:g} to {fixed[1]:g}; "
                    "--stretch=auto takes it as it is"
                )
            return np.array(fixed)[:, None]
        values = np.clip(sample(), -1e30, 1e30).astype(np.float32)
        return stretching.from_sample(values, rule) if values.size else np.array([[0], [1]])


def data_bands(roles: Sequence[str]) -> tuple[int, ...]:
    return tuple(i for i, role in enumerate(roles, 1) if role != ALPHA) or (1,)


def listed(indexes: Sequence[int]) -> str:
    return ",".join(map(str, indexes))
