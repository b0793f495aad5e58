"""What was found in one image."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from yolo_rs.geometry import Array, centres, oriented, upright
from yolo_rs.imagery.image import Cutout

if TYPE_CHECKING:
    from yolo_rs.imagery.geography import Georeference


@dataclasses.dataclass(frozen=True, eq=False)
class Detections:
    """Best first. Coordinates are in the image's pixels."""

    rows: Array  # [n, 4], or with the corners [n, 12] unless `shape` is upright.
    scores: Array  # [n]
    classes: Array  # [n]: indices into `names`.
    names: tuple[str, ...]
    image_size: tuple[int, int]  # Width and height.
    georef: "Georeference | None" = None
    shape: str = "upright"

    @property
    def boxes(self) -> Array:
        """[n, 4]: xmin, ymin, xmax and ymax of the upright box round each object."""
        return self.rows[:, :4]

    @property
    def corners(self) -> Array:
        """[n, 4, 2], in order round each box."""
        return oriented.corners_of(self.rows)

    @property
    def points(self) -> Array:
        """[n, 2]: each object's centre."""
        return centres(self.rows)

    @property
    def labels(self) -> Array:
        """Each box's class name."""
        return np.array(self.names)[self.classes]

    def __len__(self) -> int:
        return len(self.scores)

    def where(self, keep: Array) -> "Detections":
        return dataclasses.replace(
            self, rows=self.rows[keep], scores=self.scores[keep], classes=self.classes[keep]
        )

    def above(self, scores: float | tuple[float, ...]) -> "Detections":
        """Those that score above one threshold, or above that of their class."""
        return self.where(self.scores > np.resize(scores, len(self.names))[self.classes])

    def in_image(self) -> "Detections":
        """From rows whose upright boxes are clipped to the image: without those that lay outside.

        The others then enclose their corners again, and a point is moved onto the image.
        """
        found = self.where(upright.area(self.rows) > 0)
        if self.shape == "upright":
            return found
        corners = found.corners
        if self.shape == "point":
            corners = corners + (np.clip(found.points, 0, self.image_size) - found.points)[:, None]
        return dataclasses.replace(found, rows=oriented.as_rows(corners).astype(np.float32))

    def within(self, cutout: Cutout | None) -> "Detections":
        """Those whose centre is in a cutout's outline."""
        if not cutout:
            return self
        from yolo_rs.imagery import outlines

        return self.where(outlines.holds_centres(cutout.outline, self.rows))
