"""Anchors by k-means on 1 − IoU (Xu and Wu, Algorithm 1)."""

import numpy as np

from yolo_rs.datasets.record import IGNORED_REGION, NORMAL, Record
from yolo_rs.geometry import Array
from yolo_rs.geometry.letterbox import Letterbox

MAX_ROUNDS = 300
# Clustering a larger, random sample would move no anchor by a useful amount.
MAX_SAMPLE = 20_000


def input_sizes(records: list[Record], image_size: int) -> Array:
    """The width and height of every box at the network's input, [boxes, 2]."""
    gains = [Letterbox.fit(*record.size, image_size).gain[:2] for record in records]
    gains_by_box = np.repeat(gains, [len(record.boxes) for record in records], axis=0)
    sizes = np.concatenate([record.sides for record in records]) * gains_by_box
    return sizes.astype(np.float32)


def target_sizes(records: list[Record], image_size: int) -> Array:
    """The same, less the slivers that the edge of a chip leaves."""
    keep = np.concatenate(
        [(r.kinds == NORMAL) | (not r.cutout and r.kinds != IGNORED_REGION) for r in records]
    )
    return input_sizes(records, image_size)[keep if keep.any() else ~keep]


def shape_iou(anchors: Array, sizes: Array) -> Array:
    """IoU of boxes that share a centre: [k, 2] and [n, 2] to [k, n]."""
    (a_width, a_height), (width, height) = anchors.T[:, :, None], np.ascontiguousarray(sizes.T)
    shared = np.minimum(a_width, width) * np.minimum(a_height, height)
    return shared / (a_width * a_height + width * height - shared)


def average_iou(anchors: Array, sizes: Array) -> float:
    return float(shape_iou(anchors, sizes).max(axis=0).mean())


def _converge(sizes: Array, weights: Array, k: int, random: np.random.Generator) -> Array:
    # k-means++ starts: each next centre is likely to be far from those before it.
    centres, distance = np.empty((k, 2), np.float32), np.ones(len(sizes))
    for i in range(k):
        chance = weights * distance**2 + 1e-12
        centres[i] = sizes[random.choice(len(sizes), p=chance / chance.sum())]
        distance = np.minimum(distance, 1 - shape_iou(centres[i : i + 1], sizes)[0])
    nearest = None
    for _ in range(MAX_ROUNDS):
        before, nearest = nearest, shape_iou(centres, sizes).argmax(axis=0)
        if before is not None and np.array_equal(before, nearest):
            break
        counts = np.bincount(nearest, weights, k)
        sums = np.stack([np.bincount(nearest, weights * side, k) for side in sizes.T], axis=1)
        centres[counts > 0] = sums[counts > 0] / counts[counts > 0, None]
    return centres


def cluster(sizes: Array, k: int, seed: int = 0, starts: int = 3) -> Array:
    """`k` anchors for these box sizes, smallest first, [k, 2]."""
    random = np.random.default_rng(seed)
    if len(sizes) > MAX_SAMPLE:
        sizes = sizes[random.choice(len(sizes), MAX_SAMPLE, replace=False)]
    sizes = np.maximum(sizes.round(1), 1)
    distinct, weights = np.unique(sizes, axis=0, return_counts=True)
    if len(distinct) > k:
        tries = [_converge(distinct, weights, k, random) for _ in range(starts)]
        anchors = max(tries, key=lambda anchors: average_iou(anchors, sizes))
    else:
        # Too few shapes: each comes again a little larger and smaller, as augmentation shows it.
        factors = [1.2 ** ((i + 1) // 2 * (-1) ** i) for i in range(k)]
        anchors = np.concatenate([distinct * factor for factor in factors])[:k]
    anchors = np.maximum(anchors.astype(np.float64).round(1), 1)
    return anchors[np.argsort(anchors.prod(axis=1), kind="stable")]
