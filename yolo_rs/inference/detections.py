"""What was found in one image."""

import dataclasses
from typing import TYPE_CHECKING

import numpy as np

from yolo_rs.geometry import Array
from yolo_rs.imagery.image import Cutout

if TYPE_CHECKING:
    from yolo_rs.imagery.geography import Georeference


@dataclasses.dataclass(frozen=True, eq=False)
class Detections:
    """Best first."""

    boxes: Array  # [n, 4]: xmin, ymin, xmax, ymax in the image's pixels.
    scores: Array  # [n]
    classes: Array  # [n]: indices into `names`.
    names: tuple[str, ...]
    image_size: tuple[int, int]  # Width and height.
    georef: "Georeference | None" = None

    @property
    def labels(self) -> Array:
        """Each box's class name."""
        return np.array(self.names)[self.classes]

    def __len__(self) -> int:
        return len(self.scores)

    def where(self, keep: Array) -> "Detections":
        return dataclasses.replace(
            self, boxes=self.boxes[keep], scores=self.scores[keep], classes=self.classes[keep]
        )

    def within(self, cutout: Cutout | None) -> "Detections":
        """Those whose centre is in a cutout's outline."""
        if not cutout:
            return self
        from yolo_rs.imagery import outlines

        return self.where(outlines.holds_centres(cutout.outline, self.boxes))
