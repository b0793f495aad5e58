"""From a path to a checked data set."""

import dataclasses
import os

import numpy as np

from yolo_rs import machine, options
from yolo_rs.config import DataConfig
from yolo_rs.datasets import catalog, combining, readers, repairs, roles, shapes, text
from yolo_rs.datasets.file_index import Folder
from yolo_rs.datasets.matching import is_background, split_in, stem
from yolo_rs.datasets.record import (
    IGNORED_REGION,
    Dataset,
    Entry,
    Listing,
    Record,
    class_indices,
    distinct,
)
from yolo_rs.errors import UserError, suggest
from yolo_rs.files import PathLike

_LIST_NAMES = ("train", "val", "valid", "validation", "test", "trainval")


def _listed_splits(folder: Folder, listing: Listing) -> dict[str, list[str]]:
    """Splits from files such as train.txt, or else from folders such as images/val."""
    splits: dict[str, list[str]] = {}
    without_image = {stem(entry.image): entry.image for entry in listing.entries if not entry.found}
    lists = [
        f for f in folder.all_files("txt") if stem(f) in _LIST_NAMES and not folder.has_image(f)
    ]
    # VOC keeps lists for other tasks in ImageSets/Layout and ImageSets/Segmentation.
    lists = [f for f in lists if os.path.basename(os.path.dirname(f)) == "Main"] or lists
    for file in lists:
        images = splits.setdefault(split_in(stem(file)) or "", [])
        found = folder.find_images((line for _, line in text.lines(file)), file)
        images += [without_image.get(k.casefold()) or image or k for k, image in found.items()]
    if not any(splits.values()):
        for image in folder.images + list(without_image.values()):
            if split := folder.split_of(image):
                splits.setdefault(split, []).append(image)
    return splits


def _add_backgrounds(folder: Folder, labels: readers.Labels) -> None:
    """An image without labels may be full of objects, unless the layout or the user says not.

    YOLO's layout does say so, of the folders that hold labelled images. So does a negative folder.
    """
    entries, rule = labels.listing.entries, folder.config.unlabelled
    are_empty = rule == "background" or (rule == "auto" and labels.layout == "yolo")
    labelled = {os.path.dirname(entry.image): entry.image for entry in entries if entry.found}
    namesakes = {stem(entry.image): entry.image for entry in entries if entry.found}
    accounted = {entry.image for entry in entries}
    accounted |= {folder.path(name) for name in folder.notes.get("not_imagery", ())}
    unreadable = tuple(folder.notes.get("unreadable", ()))
    accounted |= {folder.path(note.partition(" (it ")[0]) for note in unreadable}
    # An image with the name of a label file that found no image may yet be that file's.
    doubtful = {stem(entry.image) for entry in entries if not entry.found}
    detected = {entry.image for entry in labels.detections}
    for image in (image for image in folder.images if image not in accounted):
        name, neighbour = folder.name(image), labelled.get(os.path.dirname(image))
        rivals = [name, folder.name(neighbour or namesakes.get(stem(image), image))]
        if image in detected:
            folder.notes.add("only_detections", name)
        elif is_background(image) and labels.layout != "vector":
            entries.append(Entry(image, "", []))
        elif not (are_empty and neighbour or stem(image) in namesakes) or stem(image) in doubtful:
            folder.notes.add("not_labelled", name)
        elif name not in roles.imagery_among(rivals, folder.path, True):
            folder.notes.add("not_imagery", name)
        elif are_empty and neighbour:
            entries.append(Entry(image, "", []))
        else:
            folder.notes.add("not_labelled", name)


def _bounded(
    folder: Folder, labels: readers.Labels, records: dict[str, Record]
) -> dict[str, Record]:
    """Only the ground that was labelled."""
    config, area = folder.config, labels.listing.area
    in_part = labels.layout == "vector" and config.unlabelled != "background"
    if not (area or config.aoi or (in_part and not labels.listing.whole)):
        for record in records.values() if in_part else ():
            folder.notes.add("whole_tiles", record.name)
        return records
    from yolo_rs.datasets import regions  # Shapely and GDAL take a while to load.
    from yolo_rs.imagery.vectors import AreaOfInterest

    if area or config.aoi:
        area = area or AreaOfInterest.read(config.aoi)
        return regions.within(records, area, labels.detections, folder.notes)
    return regions.around_labels(records, labels.listing.entries, folder.notes)


def _keep_classes(dataset: Dataset, wanted: tuple[str, ...]) -> Dataset:
    indices = class_indices(wanted, dataset.classes)
    if -1 in indices:
        name = wanted[indices.index(-1)]
        raise UserError(
            f"--classes names {name}, but the data has: {', '.join(dataset.classes)}."
            + suggest(name, dataset.classes)
        )
    classes = tuple(dataset.classes[i] for i in dict.fromkeys(indices))
    mapping = np.array(class_indices(dataset.classes, classes), np.int32)

    def chosen(record: Record) -> Record | None:
        objects = record.classes[record.kinds != IGNORED_REGION]
        others = int((mapping[objects] < 0).sum())
        if others == len(objects):
            dataset.notes.add("other_images", record.name)
            return None
        if others:
            dataset.notes["other_classes"][record.name] += others
        return record.with_classes(mapping)

    return dataclasses.replace(dataset.with_records(chosen), classes=classes)


def _load_source(config: DataConfig) -> Dataset:
    folder = Folder(str(catalog.locate(config)), config)
    labels = readers.read(folder)
    layout, listing, _ = labels
    boxes_read = sum(len(entry.labels) for entry in listing.entries)
    where = folder.index or folder.root
    if not boxes_read:
        raise UserError(f"No labels found in {where}, read as {layout}: check --data and --format.")
    in_pixels = (max(label[1:5]) > 1.5 for entry in listing.entries for label in entry.labels)
    if layout != "yolo" and not any(in_pixels):
        raise UserError(f"The boxes in {where} are shares of the image: {layout} needs pixels.")

    are_points = shapes.widen_points(folder, listing)
    named = listing.splits or _listed_splits(folder, listing)
    _add_backgrounds(folder, labels)
    classes, records = repairs.repair(folder, listing)
    if any(len(record.boxes) for record in records.values()):
        records = repairs.inspect_rasters(folder, _bounded(folder, labels, records))
    if not any(len(record.boxes) for record in records.values()):
        example = next(iter(folder.notes.get("unreadable", ())), listing.entries[0].image)
        raise UserError(f"No label in {where} has a readable image and a box in it: see {example}.")

    splits, images = {}, {*folder.images, *(entry.image for entry in listing.entries)}
    for name, members in named.items():
        for image in members:
            if image not in images:
                folder.notes.add("missing_listed", f"{name}: {image}")
        if part := [records[image] for image in dict.fromkeys(members) if image in records]:
            splits[name] = part
    dataset = Dataset(
        folder.root,
        layout,
        classes,
        [*records.values()],
        splits,
        boxes_read,
        folder.notes,
        listing.ids,
        (bool(listing.searched) or "detections_as_labels" in folder.notes,),
        listing.searched,
    )
    found = (
        "point" if are_points else "oriented" if shapes.are_oriented(dataset.records) else "upright"
    )
    return shapes.apply(dataset, found if config.shape == "auto" else config.shape, config.radius)


def _load_sources(config: DataConfig) -> list[Dataset]:
    """With several, --aoi bounds the corrected maps, or if there is none, whichever it touches."""
    configs = [dataclasses.replace(config, data=path) for path in options.each(config.data)]
    if len(configs) < 2:
        return [_load_source(config)]
    sources = [_load_source(dataclasses.replace(own, aoi="")) for own in configs]
    if not config.aoi:
        return sources
    from yolo_rs.imagery.vectors import AreaOfInterest

    area = AreaOfInterest.read(config.aoi)
    touched = [any(r.georef and area.outline(r.georef).area for r in s.records) for s in sources]
    if any(source.corrected[0] for source in sources):
        touched = [is_in and s.corrected[0] for is_in, s in zip(touched, sources, strict=True)]
    if not any(touched):
        raise UserError(f"No label lies inside {area.name}: check the CRS of both.")
    return [
        _load_source(c) if is_in else s
        for c, s, is_in in zip(configs, sources, touched, strict=True)
    ]


@machine.without_collection()
def load_dataset(source: DataConfig | PathLike, other_classes: tuple[str, ...] = ()) -> Dataset:
    """Reads, checks and repairs the data set at a path, or the sources that settings name.

    `other_classes` are those of a model or of detections, which --rename may name too.
    """
    config = source if isinstance(source, DataConfig) else DataConfig(data=os.fspath(source))
    sources = _load_sources(config)
    known = distinct([*(name for each in sources for name in each.classes), *other_classes])
    for old in (pair.rpartition("=")[0] for pair in config.rename):
        if class_indices((old,), known) == [-1]:
            raise UserError(
                f"--rename names {old}, but the classes are: {', '.join(known)}."
                + suggest(old, known)
            )
    dataset = combining.combine(sources, config)
    return _keep_classes(dataset, config.classes) if config.classes else dataset
