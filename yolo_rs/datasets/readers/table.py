"""CSV with a header: one row for each box or shape, in pixels."""

import os

from yolo_rs.datasets import spreadsheet, text
from yolo_rs.datasets.file_index import Folder
from yolo_rs.datasets.matching import split_in, stem
from yolo_rs.datasets.record import Entry, Listing
from yolo_rs.errors import UserError
from yolo_rs.imagery import sources


def _columns(path: str) -> dict[str, int]:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        found = spreadsheet.find_header(file.read(2**16))
    return found[3] if found else {}


def _rows_with_images(folder: Folder, path: str) -> list[spreadsheet.Row]:
    """A table that names no image is of the one that has its own name."""
    rows = spreadsheet.read_rows(path)
    if rows and "image" not in rows[0].cells:
        if not (own := folder.pair([path])[path]):
            raise UserError(f"{path} names no image: add that column, or give --format=vector.")
        for row in rows:
            row.cells["image"] = os.path.relpath(own, os.path.dirname(path))
    return rows


def holds_map_features(folder: Folder, path: str) -> bool:
    """Whether a table's shapes are on the ground: it is of no image, or they lie on that one."""
    if not spreadsheet.has_shapes(columns := _columns(path)):
        return False
    if "image" not in columns and not folder.has_image(path):
        return True
    from yolo_rs.imagery import vectors

    try:
        rows = [row for row in _rows_with_images(folder, path) if row.labels]
        images = folder.find_images((row.cells["image"] for row in rows), path)
        row = next((row for row in rows if images[row.cells["image"]]), None)
        header = row and sources.raster_header(images[row.cells["image"]] or "")
        if not (row and header and header.georef):
            return False
        own = (r for r in rows if r.cells["image"] == row.cells["image"])
        layer = vectors.Layer.of([spreadsheet.shape_in(r.cells["wkt"]) for r in own], {})
        return bool(len(layer.on(header.georef)[0]))
    except UserError:  # It is raised again when the table is read.
        return False


def _is_table(folder: Folder, path: str) -> bool:
    return bool(_columns(path)) and not holds_map_features(folder, path)


def fits(folder: Folder) -> bool:
    return any(_is_table(folder, path) for path in folder.all_files("csv", "tsv"))


def _read_file(folder: Folder, path: str) -> Listing:
    rows, file_split = (
        _rows_with_images(folder, path),
        split_in(stem(path)) or folder.split_of(path),
    )
    if rows and "label" not in rows[0].cells:
        folder.notes.add("no_class_field", folder.name(path))
    entries = {
        name: Entry(image or os.path.join(os.path.dirname(path), name), path, [], bool(image))
        for name, image in folder.find_images((row.cells["image"] for row in rows), path).items()
    }
    if not rows and (own := folder.pair([path])[path]):  # Its image is empty.
        entries[own] = Entry(own, path, [])
    listing = Listing([*entries.values()], scored=text.are_scores(row.score for row in rows))
    for row in rows:
        entry, given = entries[row.cells["image"]], row.cells.get("split", "")
        entry.labels.extend(row.labels)
        if len(row.labels) > 1:
            folder.notes.add("parts", folder.name(path))
        if split := split_in(given) or given or file_split:
            listing.splits.setdefault(split, []).append(entry.image)
    return listing


def read(folder: Folder) -> list[Listing]:
    listings, paths = [], folder.files("csv", "tsv") or [*filter(None, [folder.index])]
    for path in [path for path in paths if _is_table(folder, path)] or paths:
        with folder.reading():
            listings.append(_read_file(folder, path))
    return listings
