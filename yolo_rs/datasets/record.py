"""What readers give, and what the rest of the package gets once that is checked and repaired."""

import collections
import dataclasses
import functools
import math
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from yolo_rs.config import Radius
from yolo_rs.errors import BadFile, UserError
from yolo_rs.geometry import Array, oriented, upright
from yolo_rs.imagery import policy, sources
from yolo_rs.imagery.bands import Misfit
from yolo_rs.imagery.image import Cutout, Header, Image, Outline, Window
from yolo_rs.spec import ModelSpec

if TYPE_CHECKING:
    from yolo_rs.imagery.geography import Georeference
    from yolo_rs.imagery.vectors import AreaOfInterest

# An image with a longer side than this is a scene: too large to be shrunk whole.
LARGE_IMAGE = 2048

# Only normal boxes are trained on and counted. A detection of a difficult box, or inside a crowd of
# its class, or inside an ignored region whatever its class, is neither a hit nor a false alarm.
NORMAL, DIFFICULT, CROWD, IGNORED_REGION = 0, 1, 2, 3
# The class of labels that name none.
ONE_CLASS = "object"


class Label(NamedTuple):
    """One object as its file has it."""

    name: str  # Of its class. Empty if the file gives none.
    xmin: float
    ymin: float
    xmax: float
    ymax: float
    kind: int = NORMAL
    outline: Array | None = None  # [points, 2], if the object was not drawn as an upright box.
    area: float = math.nan  # In pixels, if the file states it.

    @classmethod
    def around(cls, name: str, points: ArrayLike, kind: int = NORMAL) -> "Label":
        """From the corners of a polygon or an oriented box, as x1, y1, x2, y2, ... or as pairs."""
        outline = np.asarray(points, float).reshape(-1, 2)
        if not (outline.size and np.isfinite(outline).all()):
            raise ValueError("an outline has no points, or one that is no number")
        (xmin, ymin), (xmax, ymax) = outline.min(axis=0).tolist(), outline.max(axis=0).tolist()
        return cls(name, xmin, ymin, xmax, ymax, kind, outline)

    @property
    def is_point(self) -> bool:
        return self.outline is not None and len(self.outline) == 1

    @property
    def points(self) -> Array:
        """The outline, or else the box's corners."""
        x1, y1, x2, y2 = self[1:5]
        box = np.array([(x1, y1), (x2, y1), (x2, y2), (x1, y2)])
        return box if self.outline is None else self.outline

    def turned(self, degrees: float) -> "Label":
        """Turned clockwise about the box's centre, as CVAT and roLabelImg mean it."""
        if not degrees % 360:
            return self
        cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
        centre = np.add(self[1:3], self[3:5]) / 2
        points = (self.points - centre) @ np.array([[cos, sin], [-sin, cos]]) + centre
        return Label.around(self.name, points, self.kind)._replace(area=self.area)


class Entry(NamedTuple):
    """One image's labels as its file has them."""

    image: str  # Where the image is. If it was not found: what the labels call it.
    source: str  # The label file, or nothing for an image without one.
    labels: list[Label]
    found: bool = True
    size: tuple[float, float] | None = None  # As the label file states it.
    relative: bool = False  # Coordinates are shares of the image.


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
    "points": "points among boxes, dropped (--shape=point keeps them, and the boxes' centres)",
    "unturned": "upright boxes among oriented ones, taken as they are",
    "repeated": "boxes given twice, kept once",
    "on_nodata": "boxes that lie mostly where the scene has no data, dropped",
    "parts": "features of several parts, taken as one object for each part",
    "unnamed": "boxes without a class name, given the only class",
    "no_class_field": "files without a field `label` or a --label_field, all taken as `object`",
    "wrong_size": "label files that misstate the image's size, which was used instead",
    "exif": "label files drawn without the image's EXIF orientation, turned with it",
    "renamed": "boxes whose class is spelt another way elsewhere, merged",
    "empty_labels": "images whose labels list no object, used as background",
    "no_labels": "images without a label file, used as background",
    "not_labelled": "images without labels, left out (--unlabelled=background says they are empty)",
    "not_imagery": "masks, height models and such, left out",
    "missing_image": "labelled images that were not found, left out",
    "labels_only": "label files read without their images, of which none was found",
    "no_geometry": "features whose geometry is missing or malformed, left out",
    "off_scene": "features that lie on no scene, or on none of their name or date, left out",
    "placed_by_location": "features that name only absent scenes, laid on those that are here",
    "several_scenes": "features that lie on several scenes and name none, used on each",
    "detections": "files of detections beside the labels, left out",
    "detections_as_labels": "files of detections, used as labels since there are no others",
    "unreviewed": "maps with nothing in their layer `reviewed`, taken as corrected all over",
    "superseded": "images, or parts of them, that a later --data labels too, used from there",
    "only_detections": "images that have detections and no labels, left out",
    "own_output": "results and runs of yolo_rs, left out",
    "unlistable": "folders that may not be listed, left out",
    "unsupported": "images in a format that is not read, left out",
    "bounded_by_labels": "scenes used only round their labels, for want of --aoi",
    "whole_tiles": "tiles that each have their own label file, taken as labelled all over",
    "bounded_by_aoi": "scenes used only within the area of interest",
    "outside_aoi": "scenes outside the area of interest, left out",
    "unreadable": "unreadable images, left out",
    "missing_listed": "names in a split's list that match no image",
    "other_classes": "boxes of classes that --classes leaves out",
    "other_images": "images without a chosen class, left out",
    "no_split": "images in no split that is used",
    "leaked": "images whose pixels or ground trained the model, not scored there",
    "trained_on": "images scored though they or their ground trained the model, for want of others",
    "shared_scene": "validation images that seem to be tiles of a training scene",
}
# Each file with one of these notes is named, however many there are.
ALWAYS_NAMED = ("unreadable", "unlistable", "unsupported")


@dataclasses.dataclass
class Listing:
    """What a reader gives for one file, or for all the files of one kind."""

    entries: list[Entry]
    classes: list[str] = dataclasses.field(default_factory=list)  # If the layout lists them.
    splits: dict[str, list[str]] = dataclasses.field(default_factory=dict)  # Of `Entry.image`.
    ids: dict[tuple[str, str], str] = dataclasses.field(default_factory=dict)  # See Dataset.
    scored: bool = False  # The boxes have scores, so a detector made them.
    area: "AreaOfInterest | None" = None  # The ground that was labelled, if the labels say.
    whole: bool = False  # Vector labels cover their images all over.
    # Of a corrected map: the classes that were looked for, though no feature may have them.
    searched: tuple[str, ...] = ()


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
    outlines: Array | None = None  # [n] objects: each box's `Label.outline`, never clipped.
    areas: Array | None = None  # [n]: each box's `Label.area`.
    shape: str = "upright"  # What is learnt and scored.
    corners: Array | None = None  # [n, 4, 2], unless that is upright. A point's are a square's.
    radius: Radius | None = None  # For points.
    origin: int = 0  # Which --data it is from.
    unlabelled: tuple[int, ...] = ()  # Classes that its source does not label.

    @property
    def rows(self) -> Array:
        """The boxes, followed by their corners if they have any."""
        if self.corners is None:
            return self.boxes
        return np.hstack([self.boxes, self.corners.reshape(-1, 8)], dtype=np.float32)

    @property
    def sides(self) -> Array:
        """Of each object's own rectangle, [n, 2]."""
        return upright.sides(self.boxes) if self.corners is None else oriented.sides(self.corners)

    @property
    def source(self) -> str | Cutout:
        return self.cutout or self.image

    @property
    def window(self) -> Window:
        return self.cutout.window if self.cutout else (0, 0, *self.size)

    @property
    def georef(self) -> "Georeference | None":
        return self.header.georef if self.header else None

    @functools.cached_property
    def ground(self) -> Outline:
        """What counts of a georeferenced image, in WGS 84."""
        import shapely

        assert self.georef
        outline = self.cutout.outline if self.cutout else shapely.box(0, 0, *self.size)
        return self.georef.outline_on_earth(outline)

    @property
    def has_targets(self) -> bool:
        return bool((self.kinds == NORMAL).any())

    def presentation(self, spec: ModelSpec) -> policy.Presentation:
        try:
            return policy.present(spec, self.size, self.georef, bool(self.cutout))
        except Misfit as error:
            raise BadFile(self.image, str(error)) from None

    def at_input(self, image: Image, size: int) -> tuple[Array, Array]:
        """The pixels and rows of a chip or a whole image, as the network sees them."""
        if self.cutout:
            return sources.chip(image, self.cutout, size), self.rows * (size / self.size[0])
        view, georef = image.letterbox(size)
        return view.pixels, georef.to_input(self.rows)

    def where(self, keep: Array) -> "Record":
        per_box = ("boxes", "classes", "kinds", "outlines", "areas", "corners")
        kept = {k: values[keep] for k in per_box if (values := getattr(self, k)) is not None}
        return dataclasses.replace(self, **kept)

    def touching(self, window: Window) -> "Record":
        """With only the boxes that reach into a window."""
        return self.where(upright.intersection(self.boxes, np.array([window]))[:, 0] > 0)

    def with_classes(self, mapping: Array) -> "Record":
        """Renumbers the classes, without the boxes whose class maps to -1."""
        classes = np.where(self.kinds == IGNORED_REGION, 0, mapping[self.classes])
        unlabelled = {*mapping[[*self.unlabelled]].tolist()} - {-1}
        if unlabelled:  # A class that is merged with a labelled one counts as labelled.
            unlabelled -= {*np.delete(mapping, self.unlabelled).tolist()}
        changed = dataclasses.replace(self, classes=classes, unlabelled=tuple(sorted(unlabelled)))
        return changed.where(classes >= 0)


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
    corrected: tuple[bool, ...] = (False,)  # For each source: its labels began as detections.
    searched: tuple[str, ...] = ()  # See Listing.

    @property
    def shape(self) -> str:
        return self.records[0].shape

    @property
    def radius(self) -> Radius | None:
        return self.records[0].radius

    def by_source(self) -> list["Dataset"]:
        """One for each --data that has a record left."""
        if len(self.corrected) == 1:
            return [self]
        parts = (
            dataclasses.replace(self, corrected=(is_corrected,)).with_records(
                lambda record, i=i: record if record.origin == i else None  # type: ignore[misc]
            )
            for i, is_corrected in enumerate(self.corrected)
        )
        return [part for part in parts if part.records]

    def with_records(self, change: Callable[[Record], Record | None]) -> "Dataset":
        """With each record changed, or left out, in the splits too."""
        kept = {old: new for old in self.records if (new := change(old))}
        splits = {name: [kept[r] for r in part if r in kept] for name, part in self.splits.items()}
        splits = {name: part for name, part in splits.items() if part}
        return dataclasses.replace(self, records=[*kept.values()], splits=splits)

    @property
    def caveats(self) -> str:
        """What a score on this data must be read with, for the end of its title."""
        texts = {
            "bounded_by_labels": ", within the extent of the labels",
            "bounded_by_aoi": ", within the area of interest",
            "detections_as_labels": ", against labels that a detector made",
            "unreviewed": ", against labels that a detector made",
            "trained_on": ", all of which trained the model",
        }
        return "".join(text for kind, text in texts.items() if kind in self.notes)

    def require_images(self) -> None:
        if "labels_only" in self.notes:
            raise UserError(f"{self.root} holds labels but none of their images: add the images.")


def as_objects(items: list[Array | None]) -> Array:
    """An array of outlines, which NumPy would stack if they were of one length."""
    return np.fromiter(items, object, len(items))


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


def renamed(names: Iterable[str], pairs: tuple[str, ...]) -> tuple[str, ...]:
    """What --rename makes of each name."""
    new = {class_key(pair.rpartition("=")[0]): tidy_name(pair.rpartition("=")[2]) for pair in pairs}
    return tuple(new.get(class_key(name), name) for name in names)


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    """Each class once, in its first spelling."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(class_key(name), name)
    return tuple(first.values())


def class_indices(names: tuple[str, ...], among: tuple[str, ...]) -> list[int]:
    """Where each of `names` stands in `among`, or -1."""
    indices = {class_key(name): i for i, name in enumerate(among)}
    return [indices.get(class_key(name), -1) for name in names]
