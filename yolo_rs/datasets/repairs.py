"""Turns a reader's entries into records, and counts everything that it changes."""

import collections
import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from yolo_rs import console, machine
from yolo_rs.datasets.file_index import Folder
from yolo_rs.datasets.record import (
    IGNORED_REGION,
    ONE_CLASS,
    Entry,
    Label,
    Listing,
    Notes,
    Record,
    as_objects,
    class_key,
    tidy_name,
)
from yolo_rs.errors import BadFile, UserError
from yolo_rs.geometry import Array
from yolo_rs.imagery import orientation, sources
from yolo_rs.imagery.bands import Bands
from yolo_rs.imagery.image import Header

Item = TypeVar("Item")
Result = TypeVar("Result")

# Rounding in a label file moves an edge by less than this many pixels. That is no fault.
_ROUNDING = 0.01


def name_classes(folder: Folder, listing: Listing) -> tuple[tuple[str, ...], dict[str, int]]:
    """The classes, and each spelling's index among them.

    They keep the layout's own order if it has one. Otherwise they are sorted, each under its
    commonest spelling.
    """
    used = collections.Counter(label.name for entry in listing.entries for label in entry.labels)
    spellings = [name for name, _ in used.most_common() if name]
    spellings.sort(key=lambda name: (int(name) if name.isdecimal() else -1, class_key(name)))
    classes: dict[str, str] = {}
    for name in listing.classes + spellings or [ONE_CLASS]:
        classes.setdefault(class_key(name), tidy_name(name))
    for entry in listing.entries if "" in used else ():
        count = sum(not label.name and label.kind != IGNORED_REGION for label in entry.labels)
        with folder.reading():
            if count and len(classes) > 1:
                raise UserError(
                    f"{entry.source} has {console.counted(count, 'box')} without a class name, on "
                    f"{folder.name(entry.image)}: give each one of the {len(classes)} classes."
                )
        if count:
            folder.notes["unnamed"][folder.name(entry.source)] += count
    folder.raise_errors()
    indices = {key: i for i, key in enumerate(classes)}
    return tuple(classes.values()), {name: indices[class_key(name)] if name else 0 for name in used}


def _upright(entry: Entry, header: Header) -> Entry:
    """Some tools ignore EXIF. Their files then state the stored image's size, and label that."""
    turn, (width, height) = orientation.TURNS[header.orientation], header.size
    if not (turn.transposed and entry.size == (height, width) and width != height):
        return entry
    if any(label.xmax > height + 1 or label.ymax > width + 1 for label in entry.labels):
        return entry  # Only the size was copied from the stored image.
    labels = []
    for label in entry.labels:
        turned = Label.around(
            label.name, turn.upright_points(label.points, header.size), label.kind
        )
        outline = None if label.outline is None else turned.outline
        labels.append(turned._replace(outline=outline, area=label.area))
    return entry._replace(labels=labels, size=header.size)


def _repair_boxes(
    entry: Entry, size: tuple[int, int], indices: dict[str, int], notes: Notes, file: str
) -> tuple[Array, Array | None]:
    """Rows of xmin, ymin, xmax, ymax, class, kind and area; and their outlines, if any has one."""
    width, height = size
    rows: dict[tuple[object, ...], tuple[float, ...]] = {}
    outlines, outlined = [], False
    for name, x1, y1, x2, y2, kind, outline, area in entry.labels:
        if entry.relative:
            x1, y1, x2, y2 = x1 * width, y1 * height, x2 * width, y2 * height
            outline = None if outline is None else outline * size
        if x1 > x2 or y1 > y2:
            (x1, x2), (y1, y2) = sorted((x1, x2)), sorted((y1, y2))
            notes.add("reordered", file)
        over = 0.0
        if x1 < 0 or y1 < 0 or x2 > width or y2 > height:
            over = max(-x1, -y1, x2 - width, y2 - height)
            x1, y1, x2, y2 = max(x1, 0), max(y1, 0), min(x2, width), min(y2, height)
        key: tuple[float, ...] = (x1, y1, x2, y2, indices[name])
        is_point = outline is not None and len(outline) == 1
        if outline is not None and len(outline) == 4:  # Two that cross have one upright box.
            key += tuple(np.ravel(sorted(outline.tolist())))
        if x2 <= x1 or y2 <= y1:
            notes.add("no_area", file)
        elif key in rows:
            notes.add("repeated", file)
        else:
            rows[key] = (*key[:5], kind, area)
            outlines.append(outline)
            outlined |= outline is not None
            if over > _ROUNDING and not is_point:
                notes.add("clipped", file)
    table = np.array([*rows.values()], np.float32).reshape(-1, 7)
    return table, as_objects(outlines) if outlined else None


def _for_each_image(
    folder: Folder, items: Sequence[Item], read: Callable[[Item], Result], text: str
) -> Iterator[tuple[Item, Result]]:
    """Reads on every core. An image that cannot be read is noted and left out."""

    def attempt(item: Item) -> Result | BadFile:
        try:
            return read(item)
        except BadFile as error:
            return error

    pool = ThreadPoolExecutor(machine.cores())
    try:
        results = console.track(pool.map(attempt, items), len(items), text)
        for item, result in zip(items, results, strict=True):
            if isinstance(result, BadFile):
                folder.notes.add("unreadable", f"{folder.name(result.args[0])} ({result.reason})")
            else:
                yield item, result
    finally:
        pool.shutdown(cancel_futures=True)


def _size_from_labels(entry: Entry) -> tuple[int, int]:
    """Without the image, a stated size may be wrong: it is widened to hold every box."""
    width, height = entry.size or (1, 1)
    for _, x1, y1, x2, y2, _, _, _ in entry.labels:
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
    images = [entry.image for entry in found]
    return dict(_for_each_image(folder, images, sources.probe, "Checking images"))


def repair(folder: Folder, listing: Listing) -> tuple[tuple[str, ...], dict[str, Record]]:
    """The classes, and a record for each usable `Entry.image`."""
    classes, indices = name_classes(folder, listing)
    respelt = {
        name for name, index in indices.items() if name and tidy_name(name) != classes[index]
    }
    merged: dict[str, Entry] = {}
    for entry in listing.entries:
        if earlier := merged.get(entry.image):
            entry = earlier._replace(labels=earlier.labels + entry.labels)
        merged[entry.image] = entry

    records, notes = {}, folder.notes
    for image, (header, digest) in _measure(folder, list(merged.values())).items():
        entry, name, size = _upright(merged[image], header), folder.name(image), header.size
        file = folder.name(entry.source) if entry.source else name
        if entry.source.lower().endswith((".json", ".csv", ".tsv")):
            file = f"{file} ({name})"
        if entry is not merged[image]:
            notes.add("exif", file)
        if not entry.labels:
            notes.add("empty_labels" if entry.source else "no_labels", file)
        if entry.size and entry.size != size:
            notes.add("wrong_size", file)
        for label in entry.labels if respelt else ():
            if label.name in respelt:
                notes.add("renamed", file)
        rows, outlines = _repair_boxes(entry, size, indices, notes, file)
        tags, path = rows[:, 4:6].astype(np.int32), image if entry.found else ""
        records[image] = Record(
            name, path, size, digest, rows[:, :4], tags[:, 0], tags[:, 1], header,
            outlines=outlines, areas=rows[:, 6],
        )  # fmt: skip
    return classes, records


def _shares_with_data(record: Record) -> Array:
    from yolo_rs.imagery.rasters import Raster  # GDAL takes a while to load.

    with contextlib.closing(Raster(record.image, Bands(stretch="0,1", for_show=True))) as raster:
        return raster.shares_with_data(record.window, record.boxes)


def inspect_rasters(folder: Folder, records: dict[str, Record]) -> dict[str, Record]:
    """Reads what is used of each raster. Leaves out damaged ones, and boxes that lie on nodata."""
    rasters = [record for record in records.values() if record.header and record.header.is_raster]
    shares = dict(_for_each_image(folder, rasters, _shares_with_data, "Checking scenes"))
    kept = {}
    for image, record in records.items():
        if record in shares:
            kept[image] = record.where(shares[record] >= 0.5)
            if dropped := len(record.boxes) - len(kept[image].boxes):
                folder.notes["on_nodata"][record.name] += dropped
        elif not (record.header and record.header.is_raster):
            kept[image] = record
    return kept
