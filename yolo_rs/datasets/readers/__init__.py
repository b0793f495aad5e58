"""One reader for each layout. Each has `fits(folder)`, and `read(folder)`, which gives listings."""

from typing import NamedTuple

from yolo_rs.datasets.file_index import Folder
from yolo_rs.datasets.readers import (
    coco,
    cvat,
    dota,
    labelme,
    nwpu,
    table,
    ucas,
    vector,
    visdrone,
    voc,
    yolo,
)
from yolo_rs.datasets.record import Entry, Listing
from yolo_rs.errors import UserError
from yolo_rs.imagery.photos import is_image

READERS = {
    "yolo": yolo, "voc": voc, "coco": coco, "dota": dota, "csv": table, "nwpu": nwpu, "ucas": ucas,
    "labelme": labelme, "cvat": cvat, "visdrone": visdrone, "vector": vector,
}  # fmt: skip
_YOLO_INDICES = ("yaml", "yml", "data", "names")


class Labels(NamedTuple):
    layout: str
    listing: Listing
    detections: list[Entry]  # From files with scores, which were set aside.


def _layout_of_index(folder: Folder, index: str) -> str | None:
    extension = index.rpartition(".")[2].lower()
    if vector.is_vector_file(folder, index) or (is_image(index) and vector.fits(folder)):
        return "vector"
    if extension == "json":
        return "labelme" if labelme.is_labelme(index) else "coco"
    if extension == "xml":
        return "cvat" if cvat.is_cvat(index) else "voc"
    if extension not in ("txt", "csv", "tsv", *_YOLO_INDICES):
        raise UserError(
            f"{index} is no index of a data set: name its folder, or a data.yaml, COCO .json, "
            ".csv or vector file."
        )
    return None if extension == "txt" else "yolo" if extension in _YOLO_INDICES else "csv"


def _candidates(folder: Folder) -> list[str]:
    """The layouts that the files fit."""
    if folder.config.format != "auto":
        return [folder.config.format]
    if folder.index and (layout := _layout_of_index(folder, folder.index)):
        return [layout]
    if found := [name for name, reader in READERS.items() if reader.fits(folder)]:
        return found
    # Files that ought to be labels go to their likely reader, which names the line at fault.
    for extension, name in (("txt", "yolo"), ("xml", "voc")):
        if any(map(folder.has_image, folder.all_files(extension))):
            return [name]
    if folder.images and folder.all_files("csv"):
        return ["csv"]
    own = [name for name in folder.notes.get("own_output", ()) if not is_image(name)]
    hint = f" {own[0]} is a result of yolo_rs that nobody has corrected." if own else ""
    raise UserError(
        f"No labels found in {folder.root} or below it, beside {len(folder.images)} images: looked "
        "for VOC and CVAT .xml, COCO and LabelMe .json, .csv, .geojson, .gpkg, .shp, and YOLO, "
        f"DOTA, VisDrone, NWPU or UCAS-AOD .txt files.{hint}"
    )


def _has_labels(listings: list[Listing] | UserError) -> bool:
    if isinstance(listings, UserError):
        return True
    return any(entry.labels for part in listings if not part.scored for entry in part.entries)


def _has_boxes(listings: list[Listing] | UserError) -> bool:
    if isinstance(listings, UserError):
        return True
    return any(not b.is_point for part in listings for entry in part.entries for b in entry.labels)


def _merged(listings: list[Listing]) -> Listing:
    merged = Listing([])
    for listing in listings:
        merged.entries += listing.entries
        merged.classes += listing.classes
        merged.ids |= listing.ids
        merged.searched += listing.searched
        merged.whole |= listing.whole
        merged.area = merged.area or listing.area
        for split, images in listing.splits.items():
            merged.splits.setdefault(split, []).extend(images)
    return merged


def read(folder: Folder) -> Labels:
    """The labels of the one layout that has any. Detections count only if no layout does."""
    found: dict[str, list[Listing] | UserError] = {}
    for name in _candidates(folder):
        if name == "vector" and any(_has_labels(f) and _has_boxes(f) for f in found.values()):
            break  # Footprints and results lie beside labels in pixels.
        try:
            try:
                found[name] = READERS[name].read(folder)
            finally:
                folder.raise_errors()
        except UserError as error:
            found[name] = error
    labelled = [name for name, listings in found.items() if _has_labels(listings)]
    # A table of x and y beside boxes is more likely the camera's positions than labels.
    labelled = [name for name in labelled if _has_boxes(found[name])] or labelled
    layout, *others = labelled or found
    if others:
        raise UserError(
            f"{folder.root} holds labels in the layouts {' and '.join([layout, *others])}: choose "
            f"with {' or '.join(f'--format={name}' for name in (layout, *others))}."
        )
    if isinstance(chosen := found[layout], UserError):
        raise chosen
    everything = [part for parts in found.values() if isinstance(parts, list) for part in parts]
    scored = [entry for part in everything if part.scored for entry in part.entries]
    for source in dict.fromkeys(entry.source for entry in scored):
        folder.notes.add("detections" if labelled else "detections_as_labels", folder.name(source))
    if not labelled:
        return Labels(layout, _merged(chosen), [])
    return Labels(layout, _merged([part for part in chosen if not part.scored]), scored)
