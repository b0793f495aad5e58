"""Chooses the training and validation images, and keeps that choice with a run."""

import collections
import json
import os
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from yolo_rs import files
from yolo_rs.config import DataConfig
from yolo_rs.datasets.folder import SPLIT_NAMES, is_background
from yolo_rs.datasets.record import NORMAL, Dataset, Record, are_large
from yolo_rs.errors import UserError

# How tiling tools name the pieces of a scene: DOTA's kit, Roboflow, SAHI, `_tile3`, `_x0_y512`.
_TILE = re.compile(
    r"(.+?)(__[\d.]+__\d+___\d+|\.rf\.\w+|(_\d{1,5}){4}"
    r"|[_-](tile|patch|chip|crop)([_-]?\d+)+|([_-](x|y|r|c|row|col)?\d{1,5}){2})",
    re.IGNORECASE,
)
# With fewer scenes than this, whole ones cannot give each side its share of each class.
FEW_SCENES = 10


class Split(NamedTuple):
    train: list[Record]
    val: list[Record]
    origin: str  # Says how it was chosen.


class TooLittleToSplit(UserError):
    pass


def scene_of(record: Record) -> str | None:
    """The scene that an image was cut from, if its name says so."""
    match = _TILE.fullmatch(os.path.splitext(os.path.basename(record.name))[0])
    return match[1] if match else None


def _groups(records: list[Record], by_scene: bool) -> list[list[Record]]:
    """Records that must stay on one side: identical images, and tiles of one scene."""
    leaders: dict[str, str] = {}

    def leader(key: str) -> str:
        while leaders.setdefault(key, key) != key:
            leaders[key] = leaders[leaders[key]]
            key = leaders[key]
        return key

    for record in records:
        if by_scene and (scene := scene_of(record)):
            leaders[leader(record.digest)] = leader("scene " + scene)
    groups = collections.defaultdict(list)
    for record in records:
        groups[leader(record.digest)].append(record)
    return list(groups.values())


def cut(
    records: list[Record], num_classes: int, share: float, seed: int, in_blocks: bool = False
) -> Split:
    """A seeded split in which each class has about `share` of its images, or boxes, in training."""
    records = sorted(records, key=lambda record: record.name)
    groups = _groups(records, by_scene=not in_blocks)
    if len(groups) < 2:
        groups = _groups(records, by_scene=False)
    if len(groups) < 2:
        raise TooLittleToSplit(
            "The data has one distinct image, and a split needs two: add images."
        )
    # [groups, classes + 1]: how many images hold each class. The last column is background.
    holds = np.zeros((len(groups), num_classes + 1))
    for row, group in zip(holds, groups, strict=True):
        for record in group:
            if in_blocks:  # One block may hold a third of all objects.
                whole = record.classes[record.kinds == NORMAL]
                np.add.at(row, whole if len(whole) else -1, 1)
            else:
                row[record.classes if len(record.classes) else -1] += 1
    totals = holds.sum(axis=0)
    rarest = np.where(holds > 0, totals, np.inf).argmin(axis=1)
    order = np.random.default_rng(seed).permutation(len(groups))
    # Rare classes and large groups are placed first, while there is room to balance them.
    order = order[np.lexsort((-holds.sum(axis=1)[order], totals[rarest][order]))]

    placed, shares = np.zeros((2, num_classes + 1)), np.array([share, 1 - share])
    sides: tuple[list[list[Record]], ...] = ([], [])
    for i in order:
        side = int((placed[:, rarest[i]] / shares).argmin())
        placed[side] += holds[i]
        sides[side].append(groups[i])
    if not sides[1]:
        sides[1].append(sides[0].pop())
    train, val = (sorted((r for g in side for r in g), key=lambda r: r.name) for side in sides)
    return Split(train, val, f"cut {share:.0%} to {1 - share:.0%} with seed {seed}")


def _cut_anew(records: list[Record], num_classes: int, share: float, config: DataConfig) -> Split:
    """By images, or with few scenes by blocks of ground."""
    distinct = len({record.digest for record in records})
    scenes = any(record.cutout for record in records) or are_large(records)
    by_blocks = distinct < FEW_SCENES and (scenes or len(records) == 1)
    if config.whole or not by_blocks or not all(record.image for record in records):
        return cut(records, num_classes, share, config.seed)
    from yolo_rs.datasets import blocks  # Shapely and GDAL take a while to load.

    parts = blocks.cut(records)
    if sum((part.kinds == NORMAL).any() for part in parts) < 2:
        raise TooLittleToSplit("The labels lie in one spot, and a split needs two: label more.")
    split = cut(parts, num_classes, share, config.seed, in_blocks=True)
    if not any((part.kinds == NORMAL).any() for part in split.val):  # Each class is in one block.
        split.val.append(
            min((p for p in split.train if (p.kinds == NORMAL).any()), key=lambda p: len(p.boxes))
        )
    return Split(blocks.without(records, split.val), split.val, f"blocks of ground, {split.origin}")


def own_split(dataset: Dataset, name: str) -> list[Record]:
    """One of the data set's own splits. Train and val together stand in for trainval."""
    name = name if name in dataset.splits else SPLIT_NAMES.get(name, name)
    if name in dataset.splits:
        return dataset.splits[name]
    if name == "trainval" and dataset.splits.keys() >= {"train", "val"}:
        return dataset.splits["train"] + dataset.splits["val"]
    has = ", ".join(dataset.splits) or "none; --resplit=0.8 cuts one"
    raise UserError(f"{dataset.root} has no split named {name}. Its splits: {has}.")


def _choose(dataset: Dataset, config: DataConfig) -> Split:
    num_classes, own = len(dataset.classes), dataset.splits
    train_name = config.train_split or next((n for n in ("train", "trainval") if n in own), "")
    if config.resplit or not (train_name or config.val_split):
        return _cut_anew(dataset.records, num_classes, config.resplit or config.train_share, config)

    later = ("test",) if train_name == "trainval" else ("val", "test")
    val_name = config.val_split or next((n for n in later if n in own and n != train_name), "")
    val = own_split(dataset, val_name) if val_name else []
    if not train_name:
        held = set(val)
        return Split([r for r in dataset.records if r not in held], val, f"the rest and {val_name}")
    listed = {record for part in own.values() for record in part}
    negatives = [r for r in dataset.records if r not in listed and is_background(r.image)]
    train = own_split(dataset, train_name) + negatives
    if not val:
        split = _cut_anew(train, num_classes, config.train_share, config)
        return split._replace(origin=f"its own {train_name}, {split.origin}")
    return Split(train, val, f"its own {train_name} and {val_name}")


def choose(dataset: Dataset, config: DataConfig) -> Split:
    """The data set's own split, or else a new one. What leaks or is left over is noted."""
    split = _choose(dataset, config)
    used = {r.name for r in (*split.train, *split.val, *dataset.splits.get("test", ()))}
    digests, scenes = {r.digest for r in split.train}, {scene_of(r) for r in split.train} - {None}
    for record in split.val:
        if record.digest in digests:
            dataset.notes.add("leaked", record.name)
        elif scene_of(record) in scenes and "#" not in record.digest:
            dataset.notes.add("shared_scene", record.name)
    for record in dataset.records:
        if record.name not in used:
            dataset.notes.add("no_split", record.name)
    return split


def choose_if_possible(dataset: Dataset, config: DataConfig) -> Split | None:
    """What cannot be split can still be looked at."""
    try:
        return choose(dataset, config)
    except TooLittleToSplit:
        return None


def as_stored(split: Split) -> dict[str, dict[str, str]]:
    return {
        "train": {record.name: record.digest for record in split.train},
        "val": {record.name: record.digest for record in split.val},
    }


def store(split: Split, path: Path) -> None:
    files.write_json(path, as_stored(split))


def as_in_run(dataset: Dataset, stored_file: Path) -> tuple[list[Record], list[Record]] | None:
    """A run's training and validation records, if this data holds its validation images."""
    if not stored_file.is_file():
        return None
    stored = json.loads(stored_file.read_bytes())
    train, val = (
        [r for r in dataset.records if stored[side].get(r.name) == r.digest]
        for side in ("train", "val")
    )
    if any("#" in digest for digest in stored["val"].values()):
        from yolo_rs.datasets import blocks

        val = blocks.restore(dataset.records, stored["val"])
        return (blocks.without(train, val), val) if val else None
    return (train, val) if len(val) == len(stored["val"]) else None


def for_scoring(dataset: Dataset, name: str, stored_file: Path | None) -> tuple[list[Record], str]:
    """The images that `name` means when a model is scored, and words for them.

    On the data that a run was trained on, train and val are the run's. Data that has no split,
    and that the run has not seen, is scored whole.
    """
    if name == "all":
        return dataset.records, "all images"
    if stored_file and stored_file.is_file() and name in ("train", "val"):
        if (own := as_in_run(dataset, stored_file)) and (records := own[name == "val"]):
            return records, f"the run's {name} split"
        if name == "val" and name not in dataset.splits:
            trained = set(json.loads(stored_file.read_bytes())["train"].values())
            unseen = [r for r in dataset.records if r.digest not in trained]
            if 0 < len(unseen) < len(dataset.records):
                return unseen, "the images that the run did not train on"
    if name == "val" and name not in dataset.splits:
        if "test" in dataset.splits:
            return dataset.splits["test"], "the test split, as the data has no val"
        return dataset.records, "all images, as the data has no val split"
    return own_split(dataset, name), f"the {name} split"
