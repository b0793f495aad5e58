"""What readers give, and what the rest of the package gets once that is checked and repaired."""

import collections
import dataclasses
import re
import unicodedata
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from yolo_rs.boxes import Array, intersection
from yolo_rs.errors import UserError
from yolo_rs.imagery import sources
from yolo_rs.imagery.image import Cutout, Header, Image, Window

if TYPE_CHECKING:
    from yolo_rs.imagery.geography import Georeference

# An image with a longer side than this is a scene: too large to be shrunk whole.
LARGE_IMAGE = 2048

# Difficult and crowd boxes are neither hits nor misses, and are not taught.
NORMAL, DIFFICULT, CROWD = 0, 1, 2

# Class name, xmin, ymin, xmax, ymax, and one of the kinds above.
Label: TypeAlias = tuple[str, float, float, float, float, int]


class Entry(NamedTuple):
    """One image's labels as its file has them."""

    image: str  # Where the image is. If it was not found: what the labels call it.
    source: str  # The label file, or nothing for an image without one.
    labels: list[Label]
    found: bool = True
    size: tuple[float, float] | None = None  # As the label file states it.
    relative: bool = False  # Coordinates are shares of the image.
    extents: tuple[tuple[float, ...], ...] = ()  # Boxes outside which nothing was labelled.


class Notes(collections.defaultdict[str, collections.Counter[str]]):
    """Everything that was repaired or left out: for each kind, a count by file."""

    def __init__(self) -> None:
        super().__init__(collections.Counter)

    def add(self, kind: str, file: str) -> None:
        self[kind][file] += 1


NOTE_TEXTS = {
    "clipped": "boxes over the image's edge, clipped",
    "reordered": "boxes with swapped corners, put in order",
    "no_area": "boxes with no area inside the image, dropped",
    "repeated": "boxes given twice, kept once",
    "wrong_size": "label files that misstate the image's size, which was used instead",
    "renamed": "boxes whose class is spelt another way elsewhere, merged",
    "empty_labels": "images whose labels list no object, used as background",
    "no_labels": "images without a label file, used as background",
    "not_labelled": "images outside the labelled set, left out",
    "missing_image": "labelled images that were not found, left out",
    "labels_only": "label files read without their images, of which none was found",
    "no_geometry": "features whose geometry is missing or malformed, left out",
    "off_scene": "features that lie on no scene, left out",
    "detections": "files of detections beside the labels, left out",
    "bounded_by_labels": "scenes used only within the extent of their labels, for want of --aoi",
    "bounded_by_aoi": "scenes used only within --aoi",
    "outside_aoi": "scenes outside --aoi, left out",
    "unreadable": "unreadable images, left out",
    "missing_listed": "names in a split's list that match no image",
    "other_classes": "boxes of classes that --classes leaves out",
    "other_images": "images without a chosen class, left out",
    "no_split": "images in no split that is used",
    "leaked": "validation images identical to a training image",
    "shared_scene": "validation images that seem to be tiles of a training scene",
}


@dataclasses.dataclass
class Listing:
    """What a reader gives."""

    entries: list[Entry]
    classes: list[str] = dataclasses.field(default_factory=list)  # If the layout lists them.
    splits: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # Of `Entry.image`.
    ids: dict[tuple[str, str], str] = dataclasses.field(default_factory=dict)  # See Dataset.


@dataclasses.dataclass(frozen=True, eq=False)
class Record:
    """One image and its boxes."""

    name: str  # The image's path within the data set.
    image: str  # Its path on disk, or nothing in a data set of labels alone.
    size: tuple[int, int]  # Upright width and height.
    digest: str  # Equal for identical files.
    boxes: Array  # [n, 4]
    classes: Array  # [n], indices into the data set's classes.
    kinds: Array  # [n]
    header: Header | None = None
    cutout: Cutout | None = None  # If only a part of the image counts.

    @property
    def source(self) -> str | Cutout:
        return self.cutout or self.image

    @property
    def window(self) -> Window:
        return self.cutout.window if self.cutout else (0, 0, *self.size)

    @property
    def place(self) -> "Georeference | None":
        return self.header.place if self.header else None

    def at_input(self, image: Image, size: int) -> tuple[Array, Array]:
        """The pixels and boxes of a chip or a whole image, as the network sees them."""
        if self.cutout:
            return sources.chip(image, self.cutout, size), self.boxes
        view, place = image.letterbox(size)
        return view.pixels, place.to_input(self.boxes)

    def where(self, keep: Array) -> "Record":
        return dataclasses.replace(
            self, boxes=self.boxes[keep], classes=self.classes[keep], kinds=self.kinds[keep]
        )

    def touching(self, window: Window) -> "Record":
        """With only the boxes that reach into a window."""
        return self.where(intersection(self.boxes, np.array([window]))[:, 0] > 0)

    def with_classes(self, mapping: Array) -> "Record":
        """Renumbers the classes, without the boxes whose class maps to -1."""
        classes = mapping[self.classes]
        return dataclasses.replace(self, classes=classes).where(classes >= 0)


@dataclasses.dataclass(frozen=True)
class Dataset:
    root: str
    format: str
    classes: tuple[str, ...]
    records: list[Record]
    splits: dict[str, list[Record]]  # The data set's own. They may overlap, as trainval does.
    boxes_read: int  # Before repairs.
    notes: Notes
    ids: dict[tuple[str, str], str]  # COCO's: ("category", id) or (split, image id) to a name.

    @property
    def bounds_in_words(self) -> str:
        """For the title of a report."""
        if "bounded_by_labels" in self.notes:
            return ", within the extent of the labels"
        return ", within the area of interest" * ("bounded_by_aoi" in self.notes)

    def require_images(self) -> None:
        if "labels_only" in self.notes:
            raise UserError(f"{self.root} holds labels but none of their images: add the images.")


def are_large(records: list[Record]) -> bool:
    """Whether most of their pixels are in scenes."""
    areas = [(width * height, max(width, height)) for width, height in (r.size for r in records)]
    return 2 * sum(area for area, side in areas if side > LARGE_IMAGE) > sum(a for a, _ in areas)


def tidy_name(name: str) -> str:
    """A class name on one line, with plain spaces and no control characters."""
    return re.sub(r"[\s\x00-\x1f\x7f]+", " ", name).strip()


def class_key(name: str) -> str:
    """Equal for names that differ only in case, spaces, hyphens and underscores."""
    return re.sub(r"[ _-]", "", unicodedata.normalize("NFKC", tidy_name(name))).casefold()


def class_indices(names: tuple[str, ...], among: tuple[str, ...]) -> list[int]:
    """Where each of `names` stands in `among`, or -1."""
    places = {class_key(name): i for i, name in enumerate(among)}
    return [places.get(class_key(name), -1) for name in names]
