"""From a path to a checked data set."""

import dataclasses
import os

import numpy as np

from yolo_rs.config import DataConfig
from yolo_rs.datasets import known, readers, repairs, text
from yolo_rs.datasets.folder import Folder, is_background, split_in, stem
from yolo_rs.datasets.record import Dataset, Entry, Listing, class_indices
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
        for _, line in text.lines(file):
            images.append(
                without_image.get(line.casefold()) or folder.find_image(line, file) or line
            )
    if not any(splits.values()):
        for image in folder.images + list(without_image.values()):
            if split := folder.split_of(image):
                splits.setdefault(split, []).append(image)
    return splits


def _add_backgrounds(folder: Folder, listing: Listing, layout: str) -> None:
    """An image without labels is background among labelled ones, or in a negative folder.

    Others, such as an unlabelled test part, may be full of objects.
    """
    labelled = {entry.image for entry in listing.entries}
    places = {os.path.dirname(image) for image in labelled}
    # COCO lists its background images, and a file that is named lists only its own.
    if layout in ("coco", "vector") or (folder.index and layout in ("csv", "voc")):
        places = set()
    for image in folder.images:
        if image in labelled:
            continue
        if os.path.dirname(image) in places or (is_background(image) and layout != "vector"):
            listing.entries.append(Entry(image, "", []))
        else:
            folder.notes.add("not_labelled", folder.name(image))


def _keep_classes(dataset: Dataset, wanted: tuple[str, ...]) -> Dataset:
    places = class_indices(wanted, dataset.classes)
    if -1 in places:
        name = wanted[places.index(-1)]
        raise UserError(
            f"--classes names {name}, but the data has: {', '.join(dataset.classes)}."
            + suggest(name, dataset.classes)
        )
    classes = tuple(dataset.classes[place] for place in dict.fromkeys(places))
    mapping = np.array(class_indices(dataset.classes, classes), np.int32)
    kept = {}
    for record in dataset.records:
        others = int((mapping[record.classes] < 0).sum())
        if others == len(record.classes):
            dataset.notes.add("other_images", record.name)
            continue
        if others:
            dataset.notes["other_classes"][record.name] += others
        kept[record] = record.with_classes(mapping)
    splits = {name: [kept[r] for r in part if r in kept] for name, part in dataset.splits.items()}
    splits = {name: part for name, part in splits.items() if part}
    return dataclasses.replace(dataset, classes=classes, records=[*kept.values()], splits=splits)


def load_dataset(source: DataConfig | PathLike) -> Dataset:
    """Reads, checks and repairs the data set at a path, or the one that settings name."""
    config = source if isinstance(source, DataConfig) else DataConfig(data=os.fspath(source))
    folder = Folder(str(known.locate(config)), config)
    layout = readers.recognise(folder) if config.format == "auto" else config.format
    listing: Listing = readers.READERS[layout].read(folder)
    boxes_read = sum(len(entry.labels) for entry in listing.entries)
    place = folder.index or folder.root
    if not boxes_read:
        raise UserError(f"No labels found in {place}, read as {layout}: check --data and --format.")
    in_pixels = (max(label[1:5]) > 1.5 for entry in listing.entries for label in entry.labels)
    if layout != "yolo" and not any(in_pixels):
        raise UserError(f"The boxes in {place} are shares of the image: {layout} needs pixels.")

    named = listing.splits or _listed_splits(folder, listing)
    _add_backgrounds(folder, listing, layout)
    classes, records = repairs.repair(folder, listing)
    if not any(len(record.boxes) for record in records.values()):
        example = listing.entries[0].image
        raise UserError(f"No label in {place} has a readable image and a box in it: see {example}.")
    if config.aoi or layout == "vector":
        from yolo_rs.datasets import regions  # Shapely and GDAL take a while to load.

        records = regions.bound(records, listing.entries, config.aoi, folder.notes)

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
    )
    return _keep_classes(dataset, config.classes) if config.classes else dataset
