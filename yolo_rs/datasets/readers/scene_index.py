"""Decides which scenes a map feature labels.

By default it labels every scene that it lies on. But scenes of one place differ in date, and a ship
in one is not in the other. So a feature goes only to the scene that its file is named for, or that
one of its fields names, or else to those whose names share most with its date and its file's name.
"""

import contextlib
import re
from collections.abc import Iterator

import numpy as np
import shapely

from yolo_rs.datasets import roles
from yolo_rs.datasets.file_index import Folder
from yolo_rs.datasets.matching import plain
from yolo_rs.errors import BadFile, UserError
from yolo_rs.geometry import Array
from yolo_rs.imagery import geography, photos, sources
from yolo_rs.imagery.geography import Georeference
from yolo_rs.imagery.vectors import Layer

_SCENE_FIELD = re.compile(
    r"(?i)(source_?)?(image|img|scene|tile|raster|file)_?(path|name|id|file)?"
)
_DATE_FIELD = re.compile(r"(?i)((image|img|scene|acq\w*|capture|survey)_?)?(date|datetime|year)")


def as_text(value: object) -> str:
    if isinstance(value, float):  # A field of whole numbers comes as floats if it has a gap.
        return "" if np.isnan(value) else f"{value:.15g}"
    return "" if value is None else str(value).strip()


def _words(text: str) -> set[str]:
    """Words and numbers. A date gives its year, its month and its day, however it is written."""
    words = set()
    date = r"(?<!\d)((?:19|20)\d\d)[-_/.]?(0\d|1[012])(?:[-_/.]?([0-3]\d))?(?:[T ][\d:]{8}\S*)?"
    for year, month, day in re.findall(date, text):
        words |= {year, year + month, year + month + day}
    found = re.findall(r"[^\W\d_]+|\d+", plain(re.sub(date, " ", text)))
    return words | {word.lstrip("0") for word in found}


def _dates_among(words: set[str]) -> set[str]:
    return {word for word in words if re.fullmatch(r"(19|20)\d\d(\d\d){0,2}", word)}


def _differ(feature: set[str], scene: set[str]) -> bool:
    """Whether two sets of dates disagree, as far as the feature's is precise."""
    precision = max(map(len, feature), default=0)
    return any(len(date) <= precision for date in scene - feature)


def _date_field(layer: Layer) -> tuple[str | None, list[str]]:
    """Its name, and each feature's value."""
    field = next(filter(_DATE_FIELD.fullmatch, layer.fields), None)
    return field, [*map(as_text, layer.fields[field].tolist())] if field else [""] * len(
        layer.shapes
    )


class Scenes:
    """The georeferenced imagery of a data set, in a spatial index."""

    def __init__(self, folder: Folder) -> None:
        self._folder, self.georefs = folder, dict[str, Georeference]()
        self._labelled_dates: set[str] = set()
        self.under_features: set[str] = set()  # Even if they are another scene's.
        named = folder.index if folder.index and photos.is_image(folder.index) else None
        images = [named] if named else folder.images
        for image in images:
            try:
                if (header := sources.raster_header(image)) and header.georef:
                    self.georefs[image] = header.georef
            except BadFile as error:
                folder.notes.add("unreadable", f"{folder.name(image)} ({error.reason})")
        if not self.georefs:
            if not images:
                raise UserError(
                    f"{folder.root} holds vector labels but no scene: put them together."
                )
            raise geography.missing(images[0], "a vector label")
        self._paths, georefs = [*self.georefs], self.georefs.values()
        self._on_earth = shapely.STRtree([georef.lonlat_bounds for georef in georefs])
        self._in_own_crs = shapely.STRtree(
            [shapely.box(*georef.footprint(None)) for georef in georefs]
        )
        self._drop_other_rasters()

    def _drop_other_rasters(self) -> None:
        """Masks and height models lie on the same ground as the imagery."""
        footprints, folder = self._on_earth.geometries, self._folder
        for image, footprint in zip(self._paths, footprints, strict=True):
            near = self._on_earth.query(footprint)
            smaller = np.minimum(shapely.area(footprints[near]), footprint.area)
            same = near[
                shapely.area(shapely.intersection(footprints[near], footprint)) > smaller / 2
            ]
            rivals = [folder.name(self._paths[i]) for i in same]
            if folder.name(image) not in roles.imagery_among(rivals, folder.path, True):
                folder.notes.add("not_imagery", folder.name(image))
                del self.georefs[image]

    def _named(self, layer: Layer, path: str) -> Array | None:
        """The scene that each feature names: "" for none, and None for one that is not here."""
        for field, column in layer.fields.items():
            values = [*map(as_text, column.tolist())]
            are_files = any(values) and all(photos.is_image(value) for value in {*values} - {""})
            if are_files or _SCENE_FIELD.fullmatch(field):
                found: dict[str, str | None] = {}
                with contextlib.suppress(*() if are_files else (UserError,)):
                    found = self._folder.find_images(filter(None, values), path)
                if self.georefs.keys() & found.values():
                    return np.array([found.get(value, "") for value in values], object)
                if are_files:
                    self._folder.notes["placed_by_location"][self._folder.name(path)] += len(values)
        return None

    def _file_words(self, layer: Layer, path: str) -> set[str]:
        return _words(f"{self._folder.name(path).rpartition('.')[0]} {layer.name}")

    def note_dates(self, layer: Layer, path: str) -> None:
        """Call it on every layer first: a scene whose date has labels takes no others."""
        words = self._file_words(layer, path).union(*map(_words, {*_date_field(layer)[1]}))
        self._labelled_dates |= _dates_among(words)

    def lay(self, layer: Layer, path: str, own: str | None) -> Iterator[tuple[str, Array, Array]]:
        """Each scene with the rows of its features, and their shapes in its pixels.

        `own` is the scene that has the name of the layer's file.
        """
        if own in self.georefs:
            yield own, *layer.on(self.georefs[own])
            return
        named = self._named(layer, path)
        tree = self._on_earth if layer.crs else self._in_own_crs
        images = [self._paths[i] for i in np.sort(tree.query(layer.bounds))]
        field, dates = _date_field(layer)
        distinct, date_of = np.unique(dates, return_inverse=True)
        date_words = [_words(date) for date in distinct.tolist()]
        file_words = self._file_words(layer, path)
        own_dates = [_dates_among(words or file_words) for words in date_words]

        placed, best = [], np.zeros(len(dates))
        for image in (image for image in images if image in self.georefs):
            rows, shapes = layer.on(self.georefs[image])
            self.under_features.update([image] * bool(len(rows)))
            ours = _words(self._folder.name(image).rpartition(".")[0])
            kinship = [100 * len(date_words[i] & ours) for i in date_of[rows]]
            other_date = [_differ(own_dates[i], ours & self._labelled_dates) for i in date_of[rows]]
            shared = np.where(other_date, -1, np.add(kinship, len(file_words & ours)))
            if named is not None:
                shared = np.where(
                    named[rows] == "", shared, np.where(named[rows] == image, 1e6, -1)
                )
            centres = shapely.centroid(shapes)
            inside = shapely.intersects(centres, shapely.box(0, 0, *self.georefs[image].size))
            best[rows[inside]] = np.maximum(best[rows[inside]], shared[inside])
            placed.append((image, rows, shapes, shared, inside))

        uses = np.zeros(len(dates), int)
        for image, rows, shapes, shared, inside in placed:
            keep = np.where(inside, shared >= best[rows], shared >= 0)
            uses[rows[keep & inside]] += 1
            yield image, rows[keep], shapes[keep]
        if len({*dates} - {""}) > 1 and ((uses > 1) & (best < 100)).mean() > 0.5:
            raise UserError(
                f"The features of {path} differ in their {field}, and lie on several scenes whose "
                "names have no such date: add a field `image` with each one's scene, or remove "
                f"{field} if they hold on all."
            )
        if repeated := int((uses > 1).sum()):
            self._folder.notes["several_scenes"][self._folder.name(path)] += repeated
