"""One reader for each layout. Each has `fits(folder)` and `read(folder)`."""

from yolo_rs.datasets.folder import Folder
from yolo_rs.datasets.readers import coco, dota, nwpu, table, ucas, vector, voc, yolo
from yolo_rs.errors import UserError
from yolo_rs.imagery.photos import is_image

READERS = {
    "yolo": yolo, "voc": voc, "coco": coco, "dota": dota, "csv": table, "nwpu": nwpu, "ucas": ucas,
    "vector": vector,
}  # fmt: skip
INDEX_FILES = {
    "yaml": "yolo", "yml": "yolo", "data": "yolo", "names": "yolo",
    "json": "coco", "csv": "csv", "tsv": "csv", "xml": "voc",
    "geojson": "vector", "gpkg": "vector", "shp": "vector",
}  # fmt: skip


def recognise(folder: Folder) -> str:
    """The name of the one layout that the files fit."""
    if folder.index:
        extension = folder.index.rpartition(".")[2].lower()
        if extension in INDEX_FILES:
            return INDEX_FILES[extension]
        if is_image(folder.index) and vector.fits(folder):
            return "vector"
        if extension != "txt":
            raise UserError(
                f"{folder.index} is no index of a data set: name its folder, or a data.yaml, "
                "COCO .json, .csv or vector file."
            )
    found = [name for name, reader in READERS.items() if reader.fits(folder)]
    if len(found) > 1 and "vector" in found:  # Footprints and results lie beside pixel labels.
        found.remove("vector")
    if len(found) > 1:
        raise UserError(
            f"{folder.root} holds labels in the layouts {' and '.join(found)}: choose with "
            + " or ".join(f"--format={name}" for name in found)
            + "."
        )
    # Files that ought to be labels go to their likely reader, which names the line at fault.
    for extension, name in (("txt", "yolo"), ("xml", "voc")):
        if not found and any(map(folder.has_image, folder.all_files(extension))):
            return name
    if not found and folder.images and folder.all_files("csv"):
        return "csv"
    if not found:
        raise UserError(
            f"No labels found in {folder.root} or below it, beside {len(folder.images)} images: "
            "looked for VOC .xml, COCO .json, .csv, .geojson, .gpkg, .shp, and YOLO, DOTA, NWPU "
            "or UCAS-AOD .txt files."
        )
    return found[0]
