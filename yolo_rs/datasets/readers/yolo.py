"""YOLO text labels, described by a `data.yaml`, or by Darknet's `.data`, `.names` and lists."""

import os
import re
from typing import Any

import yaml

from yolo_rs.datasets import text
from yolo_rs.datasets.file_index import Folder
from yolo_rs.datasets.matching import SPLIT_NAMES, stem
from yolo_rs.datasets.record import Label, Listing
from yolo_rs.errors import UserError

MAX_DESCRIPTION_BYTES = 2**20
# Boxes a little over the edge are real. A value past this is in pixels.
_MAX_SHARE = 2.0
_LINE = re.compile(r"\d+(\.0*(e\+0+)?)?((\s+[-+.,\deE]+){4,5}|(\s+-?[012](\.[-+\de]*)?){6,})")


def fits(folder: Folder) -> bool:
    return text.any_starts_like(folder, _LINE.fullmatch)


def _read_description(path: str) -> dict[str, Any]:
    if os.path.getsize(path) > MAX_DESCRIPTION_BYTES:
        raise UserError(f"{path} is over 1 MB, too large to describe a data set: move it away.")
    if path.lower().endswith(".data"):
        pairs = (line.partition("=") for _, line in text.lines(path))
        return {key.strip(): value.strip() for key, _, value in pairs}
    try:
        # BaseLoader makes only strings, lists and dicts: no tag runs, and a class `no` stays text.
        found = yaml.load(text.read_text(path), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        raise UserError(f"{path} is not valid YAML: {' '.join(str(error).split())}.") from None
    return found if isinstance(found, dict) else {}


def _description(folder: Folder) -> tuple[str, dict[str, Any]]:
    """The file that names the classes and splits, and what it says."""
    files = folder.files("yaml", "yml", "data")
    found = {file: _read_description(file) for file in files}
    found = {file: said for file, said in found.items() if "names" in said} or {
        file: said for file, said in found.items() if said.keys() >= {"nc", "train"}
    }
    chosen = [file for file in found if stem(file) == "data"] or list(found)
    if len(chosen) > 1:
        raise UserError(f"{chosen[0]} and {chosen[1]} both describe data: give one as --data.")
    if not chosen and files == [folder.index]:
        raise UserError(f"{folder.index} has no `names`: add the list of classes.")
    return (chosen[0], found[chosen[0]]) if chosen else ("", {})


def _locate(written: Any, file: str, base: Any = "") -> str | None:
    """The path that `file` means. Paths of another machine are matched by their last parts."""
    if not isinstance(written, str) or not isinstance(base, str):
        raise UserError(f"{file} has a list or table where a path belongs: write a plain path.")
    here, written, base = os.path.dirname(file), written.replace("\\", "/"), base.replace("\\", "/")
    parts = [part for part in written.split("/") if part not in ("", ".", "..")]
    paths = [os.path.join(here, base, written), os.path.join(here, "..", base, written)]
    # Ultralytics takes `path` from its folder of data sets.
    paths += [os.path.join(here, up, "datasets", base, written) for up in (".", "..", "../..")]
    paths[1:1] = [os.path.join(here, *parts[i:]) for i in range(len(parts))]
    return next((os.path.normpath(path) for path in paths if os.path.exists(path)), None)


def read_names(path: str) -> list[str]:
    """Darknet's list of classes, one on each line."""
    return [line.strip() for line in text.read_text(path).strip().split("\n")]


def _classes(folder: Folder, file: str, names: Any) -> dict[int, str]:
    if isinstance(names, str):
        names = read_names(found) if (found := _locate(names, file)) else None
    if names is None:
        lists = [f for f in folder.all_files("txt") if stem(f) in ("classes", "labels")]
        lists += folder.all_files("labels")  # Roboflow's _darknet.labels
        versions = {tuple(read_names(f)): f for f in folder.files("names") or lists}
        if len(versions) > 1:
            first, second, *_ = versions.values()
            raise UserError(f"{first} and {second} list different classes: make them agree.")
        return dict(enumerate(next(iter(versions), ())))
    numbered = names.items() if isinstance(names, dict) else enumerate(names)
    classes = {int(k): v for k, v in numbered if str(k).isdecimal() and isinstance(v, str)}
    if len(classes) != len(names):
        raise UserError(f"{file}: `names` must be a list of names, or map numbers to names.")
    return dict(sorted(classes.items()))


def _split_images(folder: Folder, path: str) -> list[str]:
    """The images in a folder or a list, which may lie outside the data set's root."""
    if os.path.isdir(path):
        folder.add(path)
        images = [image for image in folder.images if image.startswith(path + os.sep)]
    else:
        found = folder.find_images((line for _, line in text.lines(path)), path)
        images = [image or line for line, image in found.items()]
    for parent in sorted({os.path.dirname(image) for image in images if os.path.isfile(image)}):
        folder.add(parent := os.path.abspath(parent))
        folder.add(re.sub(r"(.*[/\\])(JPEGI|i)mages\b", r"\1labels", parent))
    return images


def _splits(folder: Folder, file: str, said: dict[str, Any]) -> dict[str, list[str]]:
    splits: dict[str, list[str]] = {}
    for key, value in said.items():
        if key not in SPLIT_NAMES or value in ("", "null", "~"):
            continue
        for written in value if isinstance(value, list) else [value]:
            if path := _locate(written, file, said.get("path", "")):
                splits.setdefault(SPLIT_NAMES[key], []).extend(_split_images(folder, path))
            elif SPLIT_NAMES[key] != "test":  # Exporters name a test part that they do not write.
                raise UserError(f"{file} has `{key}: {written}`, which is not there: correct it.")
    return splits


def _has_keypoints(values: list[float]) -> bool:
    """Whether a box is followed by points, each with a visibility of 0, 1 or 2."""
    flags = values[6::3]
    return len(values) % 3 == 1 and {*flags} <= {0, 1, 2} and (2 in flags or len(flags) > 2)


def _has_score(line: str) -> bool:
    """Darknet and Ultralytics write a detection's score after its box or its four corners."""
    words = line.split()
    return len(words) in (6, 10) and "." in words[-1] and 0 < float(words[-1]) <= 1


def read(folder: Folder) -> list[Listing]:
    file, said = _description(folder)
    classes = _classes(folder, file, said.get("names"))
    splits, has_keypoints = _splits(folder, file, said), "kpt_shape" in said

    def parse(line: str, _: str) -> Label:
        number, *values = text.numbers(line.split())
        if len(values) > 5 and (has_keypoints or _has_keypoints(values)):
            values = values[:4]
        elif _has_score(line):
            values.pop()
        if len(values) < 4 or len(values) % 2:
            raise text.BadLine(
                f"expected class, x, y, width, height; found {len(values) + 1} values"
            )
        if max(map(abs, values)) > _MAX_SHARE:
            raise text.BadLine(
                "these look like pixels: divide them by the image's width and height"
            )
        if number < 0 or number % 1 or (classes and number not in classes):
            raise text.BadLine(f"class {number:g} is not among the {len(classes)} names, from 0")
        name = classes.get(int(number)) or str(int(number))
        if len(values) > 4:  # A polygon or an oriented box.
            return Label.around(name, values)
        x, y, width, height = values
        return Label(name, x - width / 2, y - height / 2, x + width / 2, y + height / 2)

    listings = text.read_listings(folder, _LINE.fullmatch, parse, True, _has_score)
    for listing in listings:
        listing.classes = [name or str(number) for number, name in classes.items()]
        listing.splits = splits
    return listings
