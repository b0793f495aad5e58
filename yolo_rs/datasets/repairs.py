"""Turns a reader's entries into records, and counts everything that it changes."""

import collections
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from yolo_rs import console, machine
from yolo_rs.datasets.folder import Folder
from yolo_rs.datasets.record import Entry, Listing, Notes, Record, class_key, tidy_name
from yolo_rs.imagery import photos, sources
from yolo_rs.imagery.image import Header

# Rounding in a label file moves an edge by less than this many pixels. That is no fault.
_ROUNDING = 0.01


def name_classes(listing: Listing) -> tuple[tuple[str, ...], dict[str, int]]:
    """The classes, and each spelling's index among them.

    They keep the layout's own order if it has one. Otherwise they are sorted, each under its
    commonest spelling.
    """
    used = collections.Counter(label[0] for entry in listing.entries for label in entry.labels)
    spellings = [name for name, _ in used.most_common()]
    spellings.sort(key=lambda name: (int(name) if name.isdecimal() else -1, class_key(name)))
    classes: dict[str, str] = {}
    for name in listing.classes + spellings:
        classes.setdefault(class_key(name), tidy_name(name))
    places = {key: i for i, key in enumerate(classes)}
    return tuple(classes.values()), {name: places[class_key(name)] for name in used}


def _repair_boxes(
    entry: Entry, size: tuple[int, int], places: dict[str, int], notes: Notes, file: str
) -> list[tuple[float, ...]]:
    """Rows of xmin, ymin, xmax, ymax, class and kind."""
    width, height = size
    rows: dict[tuple[float, ...], tuple[float, ...]] = {}
    for name, x1, y1, x2, y2, kind in entry.labels:
        if entry.relative:
            x1, y1, x2, y2 = x1 * width, y1 * height, x2 * width, y2 * height
        if x1 > x2 or y1 > y2:
            (x1, x2), (y1, y2) = sorted((x1, x2)), sorted((y1, y2))
            notes.add("reordered", file)
        over = 0.0
        if x1 < 0 or y1 < 0 or x2 > width or y2 > height:
            over = max(-x1, -y1, x2 - width, y2 - height)
            x1, y1, x2, y2 = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
        key = (x1, y1, x2, y2, places[name])
        if x2 <= x1 or y2 <= y1:
            notes.add("no_area", file)
        elif key in rows:
            notes.add("repeated", file)
        else:
            rows[key] = (*key, kind)
            if over > _ROUNDING:
                notes.add("clipped", file)
    return list(rows.values())


def _probe(entry: Entry) -> tuple[Header, str] | photos.UnreadableImage:
    try:
        return sources.probe(entry.image)
    except photos.UnreadableImage as error:
        return error


def _size_from_labels(entry: Entry) -> tuple[int, int]:
    """Without the image, a stated size may be wrong: it is widened to hold every box."""
    width, height = entry.size or (1, 1)
    for _, x1, y1, x2, y2, _ in entry.labels:
        if x1 > width or x2 > width or y1 > height or y2 > height:
            width, height = max(width, x1, x2), max(height, y1, y2)
    return max(1, round(width)), max(1, round(height))


def _measure(folder: Folder, entries: list[Entry]) -> dict[str, tuple[Header, str]]:
    """The size and digest of each usable image."""
    found = [entry for entry in entries if entry.found]
    if not found and not any(entry.relative for entry in entries):
        for entry in entries:
            folder.notes.add("labels_only", folder.name(entry.source))
        return {entry.image: (Header(_size_from_labels(entry)), entry.image) for entry in entries}
    for entry in entries:
        if not entry.found:
            folder.notes.add("missing_image", folder.name(entry.image))
    measured = {}
    pool = ThreadPoolExecutor(machine.cores())
    try:
        results = console.track(pool.map(_probe, found), len(found), "Checking images")
        for entry, result in zip(found, results, strict=True):
            if isinstance(result, photos.UnreadableImage):
                folder.notes.add("unreadable", f"{folder.name(entry.image)} ({result.reason})")
            else:
                measured[entry.image] = result
    finally:
        pool.shutdown(cancel_futures=True)
    return measured


def repair(folder: Folder, listing: Listing) -> tuple[tuple[str, ...], dict[str, Record]]:
    """The classes, and a record for each usable `Entry.image`."""
    classes, places = name_classes(listing)
    respelt = {name for name, place in places.items() if tidy_name(name) != classes[place]}
    merged: dict[str, Entry] = {}
    for entry in listing.entries:
        if earlier := merged.get(entry.image):
            entry = earlier._replace(labels=earlier.labels + entry.labels)
        merged[entry.image] = entry

    records, notes = {}, folder.notes
    for image, (header, digest) in _measure(folder, list(merged.values())).items():
        entry, name, size = merged[image], folder.name(image), header.size
        file = folder.name(entry.source) if entry.source else name
        if entry.source.lower().endswith((".json", ".csv", ".tsv")):
            file = f"{file} ({name})"
        if not entry.labels:
            notes.add("empty_labels" if entry.source else "no_labels", file)
        if entry.size and entry.size != size:
            notes.add("wrong_size", file)
        for label in entry.labels if respelt else ():
            if label[0] in respelt:
                notes.add("renamed", file)
        rows = np.array(_repair_boxes(entry, size, places, notes, file), np.float32).reshape(-1, 6)
        tags = rows[:, 4:].astype(np.int32)
        path = image if entry.found else ""
        records[image] = Record(
            name, path, size, digest, rows[:, :4], tags[:, 0], tags[:, 1], header
        )
    return classes, records
