"""Makes one data set of several sources, each of which may label other classes."""

import collections
import dataclasses
import os

import numpy as np

from yolo_rs.config import DataConfig
from yolo_rs.datasets import shapes
from yolo_rs.datasets.history import Coverage
from yolo_rs.datasets.record import Dataset, Notes, Record, class_indices, distinct, renamed
from yolo_rs.errors import UserError


def _renumbered(
    source: Dataset, classes: tuple[str, ...], rename: tuple[str, ...], **more: object
) -> Dataset:
    mapping = np.array(class_indices(renamed(source.classes, rename), classes), np.int32)
    labelled = {*mapping.tolist(), *class_indices(renamed(source.searched, rename), classes)}
    more["unlabelled"] = tuple(i for i in range(len(classes)) if i not in labelled)
    changed = source.with_records(lambda r: dataclasses.replace(r.with_classes(mapping), **more))  # type: ignore[arg-type]
    return dataclasses.replace(changed, classes=classes)


def _superseded(source: Dataset, later: Dataset, notes: Notes) -> Dataset:
    """Without the pixels that a later source labels too, for at least the same classes."""
    if not source.records or not {*later.records[0].unlabelled} <= {*source.records[0].unlabelled}:
        return source
    coverage = Coverage.of(later.records)._replace(ground=[])

    def rest(record: Record) -> Record | None:
        if (left := coverage.outside([record])) != [record]:
            notes.add("superseded", record.name)
        return next(iter(left), None)

    return source.with_records(rest)


def _common_shape(sources: list[Dataset]) -> str:
    found = {source.shape: source.root for source in sources}
    if "point" in found and len(found) > 1:
        other = next(root for shape, root in found.items() if shape != "point")
        raise UserError(
            f"{found['point']} holds points and {other} boxes: --shape=point takes the "
            "boxes' centres."
        )
    return next(iter(found)) if len(found) == 1 else "upright"


def combine(sources: list[Dataset], config: DataConfig) -> Dataset:
    classes = distinct(renamed((name for s in sources for name in s.classes), config.rename))
    if len(sources) == 1:
        return _renumbered(sources[0], classes, config.rename) if config.rename else sources[0]
    shape, notes, parts = _common_shape(sources), Notes(), list[Dataset]()
    ids: dict[tuple[str, str], str] = {}
    names = [os.path.basename(source.root) for source in sources]
    for i, (source, name) in enumerate(zip(sources, names, strict=True)):
        prefix = f"{name}-{i + 1}/" if names.count(name) > 1 else f"{name}/"
        source = _renumbered(
            shapes.apply(source, shape, config.radius), classes, config.rename, origin=i
        )
        source = source.with_records(lambda r, p=prefix: dataclasses.replace(r, name=p + r.name))  # type: ignore[misc]
        for kind, files in source.notes.items():
            notes[kind].update({prefix + file: count for file, count in files.items()})
        ids |= {key: prefix * (key[0] != "category") + value for key, value in source.ids.items()}
        parts = [*(_superseded(part, source, notes) for part in parts), source]
    splits: dict[str, list[Record]] = collections.defaultdict(list)
    for name, records in (item for part in parts for item in part.splits.items()):
        splits[name] += records
    dataset = Dataset(
        " + ".join(part.root for part in parts),
        " and ".join(dict.fromkeys(part.format for part in parts)),
        classes,
        [record for part in parts for record in part.records],
        dict(splits),
        sum(part.boxes_read for part in parts),
        notes,
        ids,
        tuple(part.corrected[0] for part in parts),
    )
    return shapes.apply(dataset, shape, config.radius)  # All points get one size and radius.
