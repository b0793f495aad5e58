"""The difference between two models' scores, with its 95% interval from a paired bootstrap.

The validation images are drawn again with replacement, the same ones for both models. That leaves
out how much another training seed would change either.
"""

import numpy as np

from yolo_rs.datasets import Record
from yolo_rs.evaluation import metrics
from yolo_rs.geometry.upright import SIZE_NAMES
from yolo_rs.inference.detections import Detections

RESAMPLES = 1000


def _figures(records: list[Record], found: list[Detections]) -> list[float | None]:
    matches = metrics.match(records, found, len(found[0].names))
    by_class = metrics.average_precisions(matches)
    by_size = (metrics.average_precisions(matches, size=size) for size in range(len(SIZE_NAMES)))
    return [*by_class, metrics.mean(by_class), *map(metrics.mean, by_size)]


def differences(
    records: list[Record],
    first: list[Detections],
    second: list[Detections],
    resamples: int = RESAMPLES,
) -> dict[str, tuple[float, ...]]:
    """The second's AP50 less the first's, in points, and the interval: by class and size."""

    def difference(rows: list[int]) -> list[float]:
        chosen = [records[i] for i in rows]
        a, b = (
            np.array(_figures(chosen, [found[i] for i in rows]), float) for found in (first, second)
        )
        return (100 * (b - a)).tolist()

    random, count = np.random.default_rng(0), len(records)
    draws = np.array(
        [difference(random.integers(count, size=count).tolist()) for _ in range(resamples)]
    )
    names = [*first[0].names, "mAP50", *SIZE_NAMES]
    return {
        name: (value, *np.nanpercentile(column, [2.5, 97.5]).tolist())
        for name, value, column in zip(names, difference([*range(count)]), draws.T, strict=True)
        if not np.isnan(value)
    }
