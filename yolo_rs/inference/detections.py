"""What was found in one image."""

import contextlib
import dataclasses
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np

from yolo_rs.errors import BadFile
from yolo_rs.geometry import Array, centres, oriented, upright
from yolo_rs.geometry.letterbox import PAD_VALUE
from yolo_rs.imagery import drawing, sources
from yolo_rs.imagery.image import Cutout
from yolo_rs.imagery.sources import Memento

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
    memento: Memento = dataclasses.field(default_factory=Memento, repr=False)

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

    @property
    def crs(self) -> Any:
        """The image's, as rasterio has it, or None."""
        return self.georef.crs if self.georef else None

    @property
    def __geo_interface__(self) -> dict[str, Any]:
        """Features in `crs`, or without one in pixels."""
        from yolo_rs.inference import features  # Shapely and GDAL take a while to load.

        return features.collection(self)

    def drawn_on(self, source: sources.Source, longest: int) -> Array:
        """These objects on an image, as RGB. Raises BadFile if the image cannot be read."""
        pixels, rows = sources.glance(source, self.rows, longest, revisited=False)
        return drawing.draw(pixels, rows, self.classes, self.names, self.scores, shape=self.shape)

    def picture(self, longest: int = 1024) -> Array:
        """The image with these objects drawn on it, as RGB. It is grey if the image has gone."""
        source = self.memento.source()
        if source is not None:
            with contextlib.suppress(BadFile):
                return self.drawn_on(source, longest)
        gain = min(1, longest / max(self.image_size))
        width, height = (max(1, round(side * gain)) for side in self.image_size)
        grey = np.full((height, width, 3), PAD_VALUE, np.uint8)
        return drawing.draw(
            grey, self.rows * gain, self.classes, self.names, self.scores, shape=self.shape
        )

    def _repr_png_(self) -> bytes:
        return cv2.imencode(".png", self.picture()[..., ::-1])[1].tobytes()

    def __len__(self) -> int:
        return len(self.scores)

    def where(self, keep: Array) -> "Detections":
        return dataclasses.replace(
            self, rows=self.rows[keep], scores=self.scores[keep], classes=self.classes[keep]
        )

    def joined(self, others: Sequence["Detections"]) -> "Detections":
        """With more that were found in the same image."""
        names, parts = ("rows", "scores", "classes"), (self, *others)
        columns: Any = {name: np.concatenate([getattr(p, name) for p in parts]) for name in names}
        order = np.argsort(-columns["scores"], kind="stable")
        return dataclasses.replace(self, **columns).where(order)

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
