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


def holds_map_features(folder: Folder, path: str) -> bool:
    """Whether a table's shapes are on the ground: it names no image, or they lie on that one."""
    if "wkt" not in (columns := _columns(path)):
        return False
    if "image" not in columns:
        return True
    from yolo_rs.imagery import vectors

    try:
        rows = [row for row in spreadsheet.read_rows(path) if row.labels]
        images = folder.find_images((row.cells["image"] for row in rows), path)
        row = next((row for row in rows if images[row.cells["image"]]), None)
        header = row and sources.raster_header(images[row.cells["image"]] or "")
        if not (row and header and header.georef):
            return False
        layer = vectors.Layer.of([spreadsheet.shape_in(row.cells["wkt"])], {})
        return bool(len(layer.on(header.georef)[0]))
    except UserError:  # It is raised again when the table is read.
        return False


def _is_table(folder: Folder, path: str) -> bool:
    return bool(_columns(path)) and not holds_map_features(folder, path)


def fits(folder: Folder) -> bool:
    return any(_is_table(folder, path) for path in folder.all_files("csv", "tsv"))


def _read_file(folder: Folder, path: str) -> Listing:
    rows, file_split = spreadsheet.read_rows(path), split_in(stem(path)) or folder.split_of(path)
    if rows and "image" not in rows[0].cells:
        raise UserError(f"{path} names no image: add that column, or give --format=vector.")
    if rows and "label" not in rows[0].cells:
        folder.notes.add("no_class_field", folder.name(path))
    entries = {
        name: Entry(image or os.path.join(os.path.dirname(path), name), path, [], bool(image))
        for name, image in folder.find_images((row.cells["image"] for row in rows), path).items()
    }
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
