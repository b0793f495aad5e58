"""Chooses the training and validation images. Nothing that trains a model also scores it."""

import collections
import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Hashable
from typing import NamedTuple

import numpy as np

from yolo_rs.config import DataConfig
from yolo_rs.datasets import history
from yolo_rs.datasets.history import Coverage, History
from yolo_rs.datasets.matching import SPLIT_NAMES, is_background
from yolo_rs.datasets.record import IGNORED_REGION, Dataset, Record, are_large
from yolo_rs.errors import UserError
from yolo_rs.geometry import Array

# How tiling tools name the pieces of a scene: DOTA's kit, SAHI, `_tile3`, `_x0_y512`.
_TILE = re.compile(
    r"(.+?)(__[\d.]+__\d+___\d+|(_\d{1,5}){4}"
    r"|[_-](tile|patch|chip|crop)([_-]?\d+)+|([_-](x|y|r|c|row|col)?\d{1,5}){2})",
    re.IGNORECASE,
)
# Roboflow's augmented copies of one image differ only in this ending.
_COPY = re.compile(r"(_[a-z]{3,4})?\.rf\.\w+$", re.IGNORECASE)
# With fewer scenes than this, whole ones cannot give each side its share of each class.
FEW_SCENES = 10
# A cut is near enough if validation gets its share of the images to within this factor.
_NEAR = 1.5


class Split(NamedTuple):
    train: list[Record]
    val: list[Record]
    origin: str  # Says how it was chosen.


class TooLittleToSplit(UserError):
    pass


def _original_of(record: Record) -> str:
    return _COPY.sub("", os.path.splitext(os.path.basename(record.name))[0])


def scene_of(record: Record) -> str | None:
    """The scene that an image was cut from, if its name says so."""
    match = _TILE.fullmatch(_original_of(record))
    return match[1] if match else None


def _row_of(record: Record) -> str | None:
    """A tile's name without its last number: a row of its scene, or a drone's flight."""
    return scene_of(record) and _original_of(record).rstrip("0123456789")


def _groups(
    records: list[Record],
    by_name: Callable[[Record], str | None] = lambda _: None,
    pairs: list[tuple[Record, Record]] | None = None,
) -> list[list[Record]]:
    """Records that must stay on one side: copies, those of one name, and these pairs."""
    leaders: dict[Hashable, Hashable] = {}

    def leader(key: Hashable) -> Hashable:
        while leaders.setdefault(key, key) != key:
            leaders[key] = leaders[leaders[key]]
            key = leaders[key]
        return key

    for record in records:
        if _COPY.search(os.path.splitext(record.name)[0]):
            leaders[leader(record.digest)] = leader(("copy", _original_of(record)))
        if name := by_name(record):
            leaders[leader(record.digest)] = leader(("name", name))
    for one, other in pairs or ():
        leaders[leader(one.digest)] = leader(other.digest)
    groups = collections.defaultdict(list)
    for record in records:
        groups[leader(record.digest)].append(record)
    return list(groups.values())


def _stratified(items: list[list[Array]], num_classes: int, share: float, seed: int) -> list[int]:
    """Which items validate, so that each class has about `share` of its count in training.

    An item is a list of arrays of class numbers. An empty array counts as background.
    """
    holds = np.zeros((len(items), num_classes + 1))  # The last column is background.
    for row, item in zip(holds, items, strict=True):
        for classes in item:
            np.add.at(row, classes if len(classes) else -1, 1)
    totals = holds.sum(axis=0)
    rarest = np.where(holds > 0, totals, np.inf).argmin(axis=1)
    order = np.random.default_rng(seed).permutation(len(items))
    # Rare classes and large groups are placed first, while there is room to balance them.
    order = order[np.lexsort((-holds.sum(axis=1)[order], totals[rarest][order]))]

    placed, shares = np.zeros((2, num_classes + 1)), np.array([share, 1 - share])
    sides: tuple[list[int], ...] = ([], [])
    for i in order.tolist():
        side = int((placed[:, rarest[i]] / shares).argmin())
        placed[side] += holds[i]
        sides[side].append(i)
    with_objects = [i for i in sides[0] if holds[i, :-1].any()]
    if not holds[sides[1], :-1].any() and with_objects[1:]:  # Each class is in one item.
        sides[1].append(min(reversed(with_objects), key=lambda i: holds[i].sum()))
    return sides[1] or sides[0][-1:]


def _val_images(
    records: list[Record],
    num_classes: int,
    share: float,
    seed: int,
    pairs: list[tuple[Record, Record]],
) -> tuple[list[Record], bool]:
    """Whole images to validate on, and whether they come near their share.

    Tiles of a scene stay together if that allows it, or else at least those of a row.
    """
    val: list[Record] = []
    wanted = (1 - share) * len(records)
    for by_name in (scene_of, _row_of, lambda _: None):
        if len(groups := _groups(records, by_name, pairs)) > 1:
            items = [[np.unique(r.classes[r.kinds != IGNORED_REGION]) for r in g] for g in groups]
            val = [r for i in _stratified(items, num_classes, share, seed) for r in groups[i]]
            if wanted / _NEAR - 1 <= len(val) <= wanted * _NEAR + 1:
                return val, True
    return val, False


def _val_blocks(
    groups: list[list[Record]], num_classes: int, share: float, seed: int
) -> list[Record]:
    """Blocks of ground to validate on. Nothing if the labels lie in one spot."""
    from yolo_rs.datasets import spatial_split  # Shapely and GDAL take a while to load.

    blocks = spatial_split.blocks(groups)
    if sum(len(block.classes) > 0 for block in blocks) < 2:
        return []
    # Boxes are counted here and not images, since one block may hold a third of all objects.
    chosen = _stratified([[block.classes] for block in blocks], num_classes, share, seed)
    return spatial_split.records_in([blocks[i] for i in chosen])


def cut(
    records: list[Record], num_classes: int, share: float, seed: int, whole: bool = False
) -> Split:
    """A seeded split in which each class has about `share` of its images, or boxes, in training.

    It goes by images if it can, and otherwise by blocks of ground, unless `whole` forbids those.
    """
    records, pairs = sorted(records, key=lambda record: record.name), []
    origin = f"cut {share:.0%} to {1 - share:.0%} with seed {seed}"
    if any(record.georef for record in records):
        from yolo_rs.datasets import spatial_split

        pairs = [*spatial_split.overlapping(records)]
    val, is_near = _val_images(records, num_classes, share, seed, pairs)
    groups = _groups(records, pairs=pairs)
    scenes = any(record.cutout for record in records) or are_large(records) or len(records) == 1
    by_blocks = (scenes and len(groups) < FEW_SCENES) or (bool(pairs) and not is_near)
    can_be_cut = not whole and all(record.image for record in records)
    if by_blocks and can_be_cut and (blocks := _val_blocks(groups, num_classes, share, seed)):
        return Split(Coverage.of(blocks).outside(records), blocks, f"blocks of ground, {origin}")
    # If all share one spot of ground, `choose` says so.
    if not (val := val or _val_images(records, num_classes, share, seed, [])[0]):
        raise TooLittleToSplit(
            "The data has one distinct image with its labels in one spot, and a split needs two: "
            "label more."
        )
    held = {*val}
    return Split([r for r in records if r not in held], [r for r in records if r in held], origin)


def _cut_anew(
    records: list[Record], num_classes: int, share: float, config: DataConfig, earlier: History
) -> Split:
    """What an earlier run has seen keeps its side, and only the rest is cut."""
    val = earlier.held_out.inside(records)
    rest = Coverage.of(val).outside(records)
    unseen = earlier.trained.outside(rest)
    has_new = any(record.has_targets for record in unseen)
    if unseen == records or not (val or has_new):
        return cut(records, num_classes, share, config.seed, config.whole)
    try:
        val += cut(unseen, num_classes, share, config.seed, config.whole).val if has_new else []
    except TooLittleToSplit:
        val = val or unseen
    return Split(Coverage.of(val).outside(records), val, "what was seen before keeps its side")


def own_split(dataset: Dataset, name: str) -> list[Record]:
    """One of the data set's own splits. Train and val together stand in for trainval."""
    name = name if name in dataset.splits else SPLIT_NAMES.get(name, name)
    if name in dataset.splits:
        return dataset.splits[name]
    if name == "trainval" and dataset.splits.keys() >= {"train", "val"}:
        return dataset.splits["train"] + dataset.splits["val"]
    has = ", ".join(dataset.splits) or "none; --resplit=0.8 cuts one"
    raise UserError(f"{dataset.root} has no split named {name}. Its splits: {has}.")


def _choose(dataset: Dataset, config: DataConfig, earlier: History) -> Split:
    num_classes, own = len(dataset.classes), dataset.splits
    train_name = config.train_split or next((n for n in ("train", "trainval") if n in own), "")
    if config.resplit or not (train_name or config.val_split):
        share = config.resplit or config.train_share
        return _cut_anew(dataset.records, num_classes, share, config, earlier)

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
        split = _cut_anew(train, num_classes, config.train_share, config, earlier)
        return split._replace(origin=f"its own {train_name}, {split.origin}")
    return Split(train, val, f"its own {train_name} and {val_name}")


def _choose_by_source(dataset: Dataset, config: DataConfig, earlier: History) -> Split:
    """Each source has its own split. Corrections, and a source too small to cut, only train."""
    if len(sources := dataset.by_source()) == 1:
        return _choose(dataset, config, earlier)
    parts = []
    for source in sources:
        held = earlier.held_out.inside(source.records)
        split = Split(Coverage.of(held).outside(source.records), held, "all for training")
        if not source.corrected[0]:
            own = (
                config
                if source.splits
                else dataclasses.replace(config, train_split="", val_split="")
            )
            with contextlib.suppress(TooLittleToSplit):
                split = _choose(source, own, earlier)
        parts.append(split)
    train, val = [r for part in parts for r in part.train], [r for part in parts for r in part.val]
    if not any(record.has_targets for record in val):
        return _cut_anew(train, len(dataset.classes), config.train_share, config, earlier)
    return Split(train, val, "; ".join(part.origin for part in parts))


def _untrained(dataset: Dataset, records: list[Record], trained: Coverage) -> list[Record]:
    """Leaves out what trained the model, unless no target would be left. Either way it is noted."""
    rest = trained.outside(records)
    has_targets, untouched = any(record.has_targets for record in rest), {*rest}
    seen = [record.name for record in records if record not in untouched]
    if seen and not has_targets:
        dataset.notes["trained_on"]["all with targets"] = len(seen)
        return records
    for name in seen:
        dataset.notes.add("leaked", name)
    return rest


def choose(dataset: Dataset, config: DataConfig, earlier: History | None = None) -> Split:
    """The data set's own split, or else a new one. What leaks or is left over is noted.

    `earlier` is the history of the model that training starts from.
    """
    earlier = earlier or history.NONE
    split = _choose_by_source(dataset, config, earlier)
    parts = (*split.train, *split.val, *dataset.splits.get("test", ()))
    used = {history.whole_name(record.name) for record in parts}
    for record in dataset.records:
        if record.name not in used:
            dataset.notes.add("no_split", record.name)
    val = _untrained(dataset, split.val, earlier.trained.joined(Coverage.of(split.train)))
    scenes = {scene_of(record) for record in split.train if not record.georef} - {None}
    for record in val:
        if not record.cutout and scene_of(record) in scenes:
            dataset.notes.add("shared_scene", record.name)
    return split._replace(val=val)


def choose_if_possible(dataset: Dataset, config: DataConfig) -> Split | None:
    """What cannot be split can still be looked at."""
    try:
        return choose(dataset, config)
    except TooLittleToSplit:
        return None


def for_scoring(dataset: Dataset, name: str, model: History | None) -> tuple[list[Record], str]:
    """The images that `name` means when a model with this history is scored, and words for them.

    On the data that a run was trained on, train and val are the run's. Data without a split is
    scored whole. What trained the model is left out, unless `name` asks for it.
    """
    model, digests = model or history.NONE, {record.digest for record in dataset.records}
    held_out = model.held_out.parts.keys()
    is_its_data = 2 * len(held_out & digests) >= len(held_out) > 0
    if name == "train" and is_its_data and (own := model.trained.inside(dataset.records)):
        return own, "the run's train split"
    if name in ("all", "train", "trainval"):
        records = dataset.records if name == "all" else own_split(dataset, name)
        words = "all images" if name == "all" else f"the {name} split"
        seen = len({*records} - {*model.trained.outside(records)})
        return records, words + f", {seen:,} of which trained the model" * bool(seen)
    if name == "val" and not is_its_data and len(sources := dataset.by_source()) > 1:
        records = [
            r for s in sources for r in s.splits.get("val") or s.splits.get("test") or s.records
        ]
        words = "each source's val split, or else its test split or all of it"
    elif name != "val" or not is_its_data and "val" in dataset.splits:
        records, words = own_split(dataset, name), f"the {name} split"
    elif is_its_data:
        records, words = model.held_out.inside(dataset.records), "the run's val split"
    elif "test" in dataset.splits:
        records, words = dataset.splits["test"], "the test split, as the data has no val"
    else:
        records, words = dataset.records, "all images, as the data has no val split"
    records = _untrained(dataset, records, model.trained)
    return records, words + ", less what trained the model" * ("leaked" in dataset.notes)
