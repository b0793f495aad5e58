"""Settings that are chosen from the training boxes: the input size and the anchors."""

import dataclasses

import numpy as np

from yolo_rs import console
from yolo_rs.boxes import Array
from yolo_rs.config import Config, format_anchors
from yolo_rs.datasets import kmeans
from yolo_rs.datasets.record import Record

MIN_INPUT, MAX_INPUT = 128, 1280
# With one anchor a scale, a scale is meant for objects of about this many of its cells.
_CELLS_PER_OBJECT = 4


def with_image_size(config: Config, records: list[Record]) -> Config:
    """Shows the smallest class at `object_size`, as far as the largest still fits a crop."""
    if not config.object_size or not any(len(record.boxes) for record in records):
        return config
    shares = kmeans.input_sizes(records, 1024) / 1024
    classes = np.concatenate([record.classes for record in records])
    by_class = [shares[classes == index] for index in np.unique(classes)]
    small = min(np.percentile(np.sqrt(sizes.prod(axis=1)), 25) for sizes in by_class)
    large = max(np.median(sizes.max(axis=1)) for sizes in by_class)
    size = config.object_size / small
    if config.crop_size:
        # Large objects may give way, but not until the small ones are half their wanted size.
        size = max(size / 2, min(size, 0.8 * config.crop_size / large))
    native = np.median([max(record.size) for record in records])
    size = 32 * round(float(np.clip(min(size, native), MIN_INPUT, MAX_INPUT)) / 32)
    console.say(
        f"Chose an input of {size} px, {size / native:.2f} times the images' scale. Small objects "
        f"are then {small * size:.0f} px, and large ones {large * size:.0f} px."
    )
    return dataclasses.replace(config, image_size=size, object_size=0)


def _one_for_each_scale(sizes: Array, strides: tuple[int, ...]) -> Array:
    """Squares, since objects face every way: each the mean of the boxes that suit its scale."""
    sides = np.log(np.maximum(sizes, 1)).mean(axis=1)
    usual = np.log(_CELLS_PER_OBJECT * np.array(strides))
    nearest = np.abs(sides[:, None] - usual).argmin(axis=1)
    means = [np.append(sides[nearest == i], side).mean() for i, side in enumerate(usual)]
    return np.exp(means).round(1)[:, None].repeat(2, axis=1)


def with_anchors(config: Config, records: list[Record]) -> Config:
    if config.anchors != "auto":
        return config
    sizes = kmeans.input_sizes(records, config.image_size)
    if config.anchors_per_scale == 1:
        anchors = _one_for_each_scale(sizes, config.strides)
    else:
        anchors = kmeans.cluster(sizes, config.anchors_per_scale * len(config.strides), config.seed)
    fit = kmeans.average_iou(anchors, sizes)
    console.say(f"Chose anchors with an average IoU of {fit:.2f}: {format_anchors(anchors)}")
    return dataclasses.replace(config, anchors=format_anchors(anchors))
