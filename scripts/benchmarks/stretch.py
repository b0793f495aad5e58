"""What the stretch costs in accuracy: deep scenes beside their 8-bit twins."""

from collections.abc import Callable

import numpy as np

import yolo_rs
from benchmarks.timing import Flags
from yolo_rs.datasets import Record, load_dataset
from yolo_rs.evaluation import metrics
from yolo_rs.evaluation.scoring import by_name
from yolo_rs.geometry import Array
from yolo_rs.imagery import photos
from yolo_rs.inference.detector import SCORE_FLOOR

# A deep value is OFFSET plus GAIN times an 8-bit one, like reflectance times 10,000.
GAIN, OFFSET = 8, 200

# It changes deep values in place, and returns the labels that still hold.
Change = Callable[[Array, Record, np.random.Generator], Record]


def _cloud(share: float) -> Change:
    def change(deep: Array, record: Record, random: np.random.Generator) -> Record:
        rows, columns = np.ogrid[: deep.shape[0], : deep.shape[1]]
        radius = (share * deep[..., 0].size * 4 / np.pi) ** 0.5
        cover = np.clip(3 * (1 - np.hypot(rows, columns) / radius) + 0.5, 0, 1)[..., None]
        deep += cover * (random.normal(9000, 300, cover.shape) - deep)
        return record

    return change


def _collar(value: float) -> Change:
    def change(deep: Array, record: Record, _: np.random.Generator) -> Record:
        rows, columns = np.ogrid[: deep.shape[0], : deep.shape[1]]
        deep[rows + columns < 0.4 * deep.shape[1]] = value
        return record

    return change


def _even_ground(level: float) -> Change:
    def change(deep: Array, record: Record, random: np.random.Generator) -> Record:
        """Up to five aircraft or tanks stay, and all round them becomes noise."""
        kept = record.where((record.classes < 2) & (np.arange(len(record.boxes)) < 5))
        ground = np.ones(deep.shape[:2], bool)
        for x1, y1, x2, y2 in kept.boxes.astype(int):
            ground[y1:y2, x1:x2] = False
        deep[ground] = random.normal(OFFSET + GAIN * level, 2 * GAIN, (ground.sum(), 1)).round()
        return kept

    return change


CASES: dict[str, Change] = {
    "11 bits": lambda deep, record, random: record,
    "1% cloud": _cloud(0.01),
    "5% cloud": _cloud(0.05),
    "collar of 0": _collar(0),
    "collar of -9999": _collar(-9999),
    "collar of 65535": _collar(65535),
    "sparse on dark ground": _even_ground(40),
    "sparse on grey ground": _even_ground(110),
}


def stretch(config: Flags) -> None:
    """mAP50 on the validation images made deep, with cloud, a collar or even ground."""
    plain, deep_model = (
        yolo_rs.load(config.model[0], stretch=name, whole=True) for name in ("auto", "robust")
    )
    dataset = load_dataset(config)
    val = by_name(dataset, dataset.splits[config.val_split or "val"], plain.classes)
    for name, change in CASES.items():
        random, records, twins, deeps = np.random.default_rng(config.seed), [], [], []
        for record in val:
            deep = photos.read(record.image).astype(np.float32) * GAIN + OFFSET
            records.append(change(deep, record, random))
            twins.append(
                plain(np.clip((deep - OFFSET) / GAIN, 0, 255).astype(np.uint8), SCORE_FLOOR)
            )
            deeps.append(deep_model(deep, SCORE_FLOOR))
        matches = (metrics.match(records, found, len(plain.classes)) for found in (twins, deeps))
        twin, stretched = (
            100 * (metrics.mean(metrics.average_precisions(m)) or 0) for m in matches
        )
        print(f"{name}: {twin:.1f} in 8 bits, {stretched:.1f} deep", flush=True)
