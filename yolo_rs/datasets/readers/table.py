"""CSV with a header: one row for each box."""

import os

from yolo_rs.datasets import spreadsheet
from yolo_rs.datasets.folder import Folder, split_in, stem
from yolo_rs.datasets.record import DIFFICULT, NORMAL, Entry, Listing


def _is_table(path: str) -> bool:
    with open(path, encoding="utf-8-sig", errors="replace") as file:
        return bool(spreadsheet.find_header(file.read(2**16)))


def fits(folder: Folder) -> bool:
    return any(map(_is_table, folder.all_files("csv", "tsv")))


def read(folder: Folder) -> Listing:
    listing = Listing([])
    paths = folder.files("csv", "tsv") or [*filter(None, [folder.index])]
    for path in [*filter(_is_table, paths)] or paths:
        entries: dict[str, Entry] = {}
        file_split = split_in(stem(path)) or folder.split_of(path)
        for row in spreadsheet.read_rows(path):
            written = row.cells["image"]
            if written not in entries:
                image = folder.find_image(written, path)
                called = image or os.path.join(os.path.dirname(path), written)
                entries[written] = Entry(called, path, [], bool(image))
            given = row.cells.get("split", "")
            if split := split_in(given) or given or file_split:
                listing.splits.setdefault(split, []).append(entries[written].image)
            if row.box:
                difficult = row.cells.get("difficult", "").lower() in ("1", "true", "yes")
                kind = DIFFICULT if difficult else NORMAL
                entries[written].labels.append((row.cells.get("label", "object"), *row.box, kind))
        listing.entries += entries.values()
    return listing
