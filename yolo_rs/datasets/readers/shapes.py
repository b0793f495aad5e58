"""What the drawing tools share: round shapes, and objects that were drawn in several parts."""

from collections.abc import Hashable, Iterable

import numpy as np

from yolo_rs.datasets.record import Label


def ellipse(name: str, x: float, y: float, across: float, down: float, kind: int) -> Label:
    """From its centre and its two radii."""
    angles = np.linspace(0, 2 * np.pi, 64, endpoint=False)
    return Label.around(name, np.c_[x + across * np.cos(angles), y + down * np.sin(angles)], kind)


def joined(shapes: Iterable[tuple[Hashable, Label]]) -> list[Label]:
    """From shapes with their group, or None. Those of one group and class are one object."""
    objects: dict[Hashable, list[Label]] = {}
    for number, (group, label) in enumerate(shapes):
        objects.setdefault(number if group is None else (group, label.name), []).append(label)
    return [
        Label.around(first.name, np.vstack([part.points for part in (first, *rest)]), first.kind)
        if rest
        else first
        for first, *rest in objects.values()
    ]
