"""The shipped model's training data: four public data sets, under one set of class names.

Each is resampled to the scale that suits its objects. `--scale=auto` also shows the model imagery
at scales that suit nothing, so it is taught those too: enlarged windows, and sheets of shrunk
images. Suburbs from a fifth data set are there as background.
"""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from pictures import Picture, write_coco

from yolo_rs.config import DataConfig
from yolo_rs.datasets import Record, load_dataset
from yolo_rs.datasets.record import class_indices, renamed
from yolo_rs.geometry import upright
from yolo_rs.geometry.letterbox import PAD_VALUE
from yolo_rs.imagery.image import resize

# Each class, with about how long a very large one is, in metres.
LONGEST_M = {
    "aircraft": 90, "oiltank": 120, "overpass": 1000, "playground": 250, "ship": 400,
    "vehicle": 25, "harbor": 1000, "bridge": 2000, "tennis_court": 40, "basketball_court": 35,
    "baseball_diamond": 150,
}  # fmt: skip
CLASSES = tuple(LONGEST_M)
RENAME = (
    "airplane=aircraft", "storage tank=oiltank", "ground track field=playground",
    "baseballfield=baseball_diamond",
)  # fmt: skip
# These are in view in many images whose makers did not label them.
OFTEN_UNLABELLED = ("ship", "vehicle", "tennis_court", "basketball_court")
NOT_IN_SUBURBS = ("aircraft", "oiltank", "overpass", "ship", "harbor", "bridge")
# The side of a training chip in these files. The preset's --scale makes it the network's input.
CHIP = 664
# The longer side that each data set's images are given.
SIDES = {"rsod": CHIP, "nwpu": 832, "dior_sample": 1456, "formats/dota": 1456}
ENLARGED, SHRUNK, FAR = 2.5, 3, 10
QUALITY = 80


class Source:
    def __init__(self, root: Path, name: str) -> None:
        dataset = load_dataset(DataConfig(data=str(root / name), shape="upright"))
        indices = class_indices(renamed(dataset.classes, RENAME), CLASSES)
        self.name, self.classes = Path(name).name, [CLASSES[i] if i >= 0 else "" for i in indices]
        self.train, self.val = (dataset.splits.get(split, []) for split in ("train", "val"))
        self.train, self._side = self.train or dataset.records, SIDES[name]

    def scored(self, classes: tuple[str, ...]) -> list[Record]:
        """The validation images with these classes' numbers. Those it lacks are not judged."""
        mapping = np.array(class_indices(tuple(self.classes), classes))
        unlabelled = tuple(sorted({*range(len(classes))} - {*mapping.tolist()}))
        return [
            dataclasses.replace(r.with_classes(mapping), unlabelled=unlabelled) for r in self.val
        ]

    def _picture(self, record: Record, gain: float, window: tuple[int, ...] = ()) -> Picture:
        scale = gain * self._side / max(record.size)
        picture = Picture.of(record, self.classes, scale, window or None)  # type: ignore[arg-type]
        # DIOR's overpass is the bridge alone, and RSOD's is the whole junction.
        differs = (picture.labels == "overpass") & (self.name != "rsod")
        name = f"{self.name}_{picture.name}_at_{gain:g}".replace(".", "_")
        picture = picture._replace(name=name, ignored=picture.ignored | differs)
        return picture.where(picture.labels != "")

    def whole(self, records: list[Record], gain: float = 1.0) -> Iterator[Picture]:
        return (self._picture(record, gain) for record in records)

    def enlarged(self, random: np.random.Generator) -> Iterator[Picture]:
        """One chip of every sixth image, most often round an object."""
        for record in self.train[::6]:
            size = np.array(record.size)
            side = np.minimum(round(CHIP * size.max() / self._side / ENLARGED), size)
            centre = random.random(2) * size
            if len(record.boxes) and random.random() < 0.6:
                centre = random.choice(record.boxes).reshape(2, 2).mean(axis=0)
            start = np.clip(centre - side / 2, 0, size - side).astype(int)
            picture = self._picture(record, ENLARGED, (*start.tolist(), *(start + side).tolist()))
            longer = upright.sides(picture.boxes).max(axis=1)
            inside = upright.area(np.clip(picture.boxes, 0, CHIP)) / upright.area(picture.boxes)
            # Taught that a part of a large object is one, the network finds them everywhere.
            is_part = (longer > CHIP / 2) | (inside < 0.6)
            yield picture._replace(ignored=picture.ignored | is_part)


def sheets(pictures: list[Picture], across: int, name: str) -> Iterator[Picture]:
    """Chips that each hold `across` by `across` of the pictures, shrunk."""
    cell = CHIP // across
    for first in range(0, len(pictures), across**2):
        part, boxes = pictures[first : first + across**2], []
        pixels = np.full((CHIP, CHIP, 3), PAD_VALUE, np.uint8)
        for number, picture in enumerate(part):
            (top, left), (height, width) = divmod(number, across), picture.pixels.shape[:2]
            top, left = top * cell, left * cell
            pixels[top : top + cell, left : left + cell] = resize(picture.pixels, cell, cell)
            boxes.append(picture.boxes * ([cell / width, cell / height] * 2) + [left, top] * 2)
        labels, ignored = (np.concatenate([picture[i] for picture in part]) for i in (3, 4))
        yield Picture(f"{name}_{first}", pixels, np.vstack(boxes), labels, ignored)


def _shrunk(pictures: list[Picture]) -> Iterator[Picture]:
    for sheet in sheets(pictures, SHRUNK, "shrunk"):
        size = np.sqrt(upright.sides(sheet.boxes).prod(axis=1))
        is_unclear = (size < 14) | (sheet.labels == "overpass")
        yield sheet._replace(ignored=sheet.ignored | is_unclear)


def _emptied(pictures: Iterable[Picture]) -> Iterator[Picture]:
    return (picture.where(np.zeros(len(picture.boxes), bool)) for picture in pictures)


def _suburbs(root: Path, split: str) -> Iterator[Picture]:
    """Tree crowns and roofs, at three scales."""
    dataset = load_dataset(root / "trees")
    tiles = [*_emptied(Picture.of(r, dataset.classes, 1) for r in dataset.splits[split])]
    yield from sheets(tiles[::2], 2, "suburb")
    yield from sheets(tiles[1::6], 1, "suburb_near")
    close = [tile._replace(pixels=tile.pixels[:128, :128]) for tile in tiles[3::6]]
    yield from sheets(close, 1, "suburb_close")


def _square(picture: Picture) -> Picture:
    """Its top left square."""
    side = min(picture.pixels.shape[:2])
    boxes = np.minimum(picture.boxes, side)
    picture = picture._replace(pixels=picture.pixels[:side, :side], boxes=boxes)
    return picture.where(upright.sides(boxes).min(axis=1) > 0)


def write(root: Path, output: Path) -> None:
    """Reads the data sets under `root`, and writes a folder for each set of labelled classes."""
    rsod, nwpu, dior, dota = (Source(root, name) for name in SIDES)
    random = np.random.default_rng(0)
    wholes = {source: [*source.whole(source.train)] for source in (rsod, nwpu)}
    squares = [_square(picture) for own in wholes.values() for picture in own]
    orders = [[squares[i] for i in random.permutation(len(squares))] for _ in range(3)]
    far = (s for i, order in enumerate(orders) for s in sheets(order, FAR, f"far{i}"))
    small = dior.whole(dior.train, CHIP / SIDES["dior_sample"])
    full = [*wholes[nwpu], *dior.whole(dior.train), *small, *_emptied(far)]
    partial = [
        *wholes[rsod],
        *rsod.enlarged(random),
        *nwpu.enlarged(random),
        *_shrunk(orders[0][::3]),
    ]
    marina = [*dota.whole(dota.train), *dota.whole(dota.train, 0.6)]

    def labelled(classes: tuple[str, ...], pictures: Iterable[Picture]) -> Iterator[Picture]:
        return (picture.where(np.isin(picture.labels, classes)) for picture in pictures)

    others = tuple(name for name in CLASSES if name not in OFTEN_UNLABELLED)
    parts = {
        "full": (CLASSES, full, [*nwpu.whole(nwpu.val[::2]), *dior.whole(dior.val)]),
        "partial": (others, partial, [*rsod.whole(rsod.val[::2])]),
        "towns": (NOT_IN_SUBURBS, [*marina, *_suburbs(root, "train")], [*_suburbs(root, "val")]),
    }
    for name, (classes, train, val) in parts.items():
        for split, pictures in (("train", train), ("val", val)):
            if pictures:
                write_coco(output / name, split, classes, labelled(classes, pictures), QUALITY)
