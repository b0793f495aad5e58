"""Augmentation, as pure functions of an image, its boxes and a vector of uniform numbers."""

from typing import NamedTuple

import numpy as np
from keras import ops

from yolo_rs import backend
from yolo_rs.geometry.letterbox import PAD_VALUE
from yolo_rs.networks.layers import Tensor
from yolo_rs.recipes.assignment import IGNORED

VIEW_DRAWS, COLOUR_DRAWS, MOSAIC_DRAWS, SENSOR_DRAWS = 10, 3, 2, 6
# With less of it in view, an object is ignored: it is neither a positive nor background.
MIN_VISIBLE = 0.3


class Settings(NamedTuple):
    """The flags of the same names, and the side of the images that come out."""

    train_size: int
    channels: int
    flips: str
    zoom: float
    jitter: float
    hue: float
    saturation: float
    exposure: float
    sensor: float
    shape: str

    @classmethod
    def of(cls, config: object) -> "Settings":
        return cls(*(getattr(config, name) for name in cls._fields))


class Sample(NamedTuple):
    image: Tensor  # [size, size, channels], from 0 to 255.
    boxes: Tensor  # [n, 4], or with corners [n, 12].
    classes: Tensor  # [n]


class Framing(NamedTuple):
    """What places the view of an image."""

    focus: Tensor  # The view holds this box, or else lies within it.
    bounds: Tensor  # The view stays inside this box, unless it is larger than the box.
    detail: Tensor = 1.0  # The image's pixels for one of the network's input.


def _either_way(limit: float, uniform: Tensor) -> Tensor:
    return ops.exp((2 * uniform - 1) * float(np.log(limit)))


def _resample(image: Tensor, transform: Tensor, size: int) -> Tensor:
    """Keras's `affine_transform` would compute an output as large as its input."""
    if not backend.ON_TENSORFLOW:
        x, y = ops.meshgrid(*[ops.arange(size, dtype="float32")] * 2)
        places = ops.stack(
            [transform[i] * x + transform[i + 1] * y + transform[i + 2] for i in (3, 0)]
        )
        planes = ops.unstack(image, axis=-1)
        return ops.stack(
            [ops.image.map_coordinates(p, places, 1, "constant", PAD_VALUE) for p in planes],
            axis=-1,
        )
    return backend.tf.raw_ops.ImageProjectiveTransformV3(
        images=image[None],
        transforms=transform[None],
        output_shape=(size, size),
        fill_value=float(PAD_VALUE),
        interpolation="BILINEAR",
    )[0]


def view(sample: Sample, framing: Framing, uniform: Tensor, settings: Settings) -> Sample:
    """Crops, zooms, jitters, flips and turns in one resampling. Boxes are not clipped."""
    size, (focus, bounds, detail) = settings.train_size, framing
    # The window of the source that fills the output: where it starts and how far it reaches.
    extent = size * detail / _either_way(settings.zoom, uniform[0])
    start = focus[:2] + (focus[2:] - extent - focus[:2]) * uniform[1:3]
    first, last = bounds[:2], bounds[2:] - extent
    start = ops.minimum(ops.maximum(start, ops.minimum(first, last)), ops.maximum(first, last))
    moves = (2 * uniform[3:7] - 1) * settings.jitter * extent
    start, extent = start + moves[:2], extent + moves[2:] - moves[:2]

    chances = {"all": (0.5, 0.5, 0.5), "horizontal": (0.5, 0.0, 0.0), "none": (0.0, 0.0, 0.0)}
    chosen = uniform[7:10] < np.array(chances[settings.flips], np.float32)
    start, extent = (
        ops.where(chosen[:2], start + extent, start),
        ops.where(chosen[:2], -extent, extent),
    )
    step, swap = extent / size, ops.cast(chosen[2], "float32")

    # The resampler counts from the centre of the first pixel, and boxes from that pixel's corner.
    shift = start + (step - 1) / 2
    across, down = step * (1 - swap), step * swap
    matrix = ops.reshape(ops.stack([across[0], down[0], down[1], across[1]]), (2, 2))
    points = (ops.reshape(sample.boxes, (-1, sample.boxes.shape[1] // 2, 2)) - start) / step
    points = ops.where(chosen[2], ops.flip(points, axis=2), points)
    if settings.shape == "oriented" and settings.flips == "all":
        # The flips give the quarter turns. What is left of their last draw gives any angle between.
        angle, middle = (2 * uniform[9] % 1 - 0.5) * (np.pi / 2), (size - 1) / 2
        cos, sin = ops.cos(angle), ops.sin(angle)
        turn = ops.reshape(ops.stack([cos, -sin, sin, cos]), (2, 2))
        shift += middle * ops.sum(matrix - ops.matmul(matrix, turn), axis=1)
        matrix, points = ops.matmul(matrix, turn), ops.matmul(points - size / 2, turn) + size / 2
    transform = ops.pad(ops.ravel(ops.concatenate([matrix, shift[:, None]], axis=1)), [[0, 2]])
    image = _resample(ops.cast(sample.image, "float32"), transform, size)
    corners = points[:, 2:] if sample.boxes.shape[1] > 4 else points
    parts = [ops.min(corners, axis=1), ops.max(corners, axis=1)]
    parts += [ops.reshape(corners, (-1, 8))] if sample.boxes.shape[1] > 4 else []
    return Sample(image, ops.concatenate(parts, axis=1), sample.classes)


def _area(boxes: Tensor) -> Tensor:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])


def clip(sample: Sample, window: Tensor) -> Sample:
    """Clips boxes to `window`, itself a box. Those that leave it become padding."""
    low, high = ops.tile(window[:2], [2]), ops.tile(window[2:], [2])
    boxes = ops.minimum(ops.maximum(sample.boxes[:, :4], low), high)
    inside = _area(boxes) > 0
    visible = inside & (_area(boxes) >= MIN_VISIBLE * _area(sample.boxes))
    if sample.boxes.shape[1] > 4:  # Corners are not clipped, so their centre has to be in view.
        centres = (sample.boxes[:, :2] + sample.boxes[:, 2:4]) / 2
        visible = inside & ops.all((centres >= window[:2]) & (centres <= window[2:]), axis=1)
        boxes = ops.concatenate([boxes, sample.boxes[:, 4:]], axis=1)
    classes = ops.where(visible, sample.classes, ops.minimum(sample.classes, IGNORED))
    return Sample(sample.image, ops.where(inside[:, None], boxes, 0.0), classes)


def mosaic(samples: list[Sample], uniform: Tensor, size: int) -> Sample:
    """YOLOv4's mosaic: a cross cuts the frame in four, and each part shows another image."""
    cross = ops.round((0.2 + 0.6 * uniform) * size)
    x, y, end = cross[0], cross[1], float(size)
    windows = [(0.0, 0.0, x, y), (x, 0.0, end, y), (0.0, y, x, end), (x, y, end, end)]
    parts = [clip(sample, ops.stack(w)) for sample, w in zip(samples, windows, strict=True)]
    # Whole rows of values select faster than pixels of three.
    depth = samples[0].image.shape[-1]
    rows = [ops.reshape(part.image, (size, size * depth)) for part in parts]
    left, top = ops.arange(end * depth) < depth * x, ops.arange(end)[:, None] < y
    image = ops.where(top, ops.where(left, rows[0], rows[1]), ops.where(left, rows[2], rows[3]))
    return Sample(
        ops.reshape(image, (size, size, depth)),
        ops.concatenate([part.boxes for part in parts]),
        ops.concatenate([part.classes for part in parts]),
    )


def resharpen(image: Tensor, uniform: Tensor, settings: Settings) -> Tensor:
    """Sharpens or softens. Resampling blurs, so without this no edge in training is sharp."""
    size, depth = settings.train_size, settings.channels
    rows = ops.reshape(image, (size, size * depth))
    around = (
        ops.concatenate([rows[:1], rows[:-1]])
        + ops.concatenate([rows[1:], rows[-1:]])
        + ops.concatenate([rows[:, :depth], rows[:, :-depth]], axis=1)
        + ops.concatenate([rows[:, depth:], rows[:, -depth:]], axis=1)
    )
    blur = settings.sensor * (0.4 * uniform - 0.25)
    return ops.reshape((1 - 4 * blur) * rows + blur * around, image.shape)


def recolour(image: Tensor, uniform: Tensor, sensor: Tensor, settings: Settings) -> Tensor:
    """Changes hue, saturation, exposure, haze and white balance in one pass. Gives uint8."""
    depth = settings.channels
    grey = np.full((depth, depth), 1 / depth, np.float32)
    chroma = np.eye(depth, dtype=np.float32) - grey
    if depth == 3:  # Other numbers of bands have no hue.
        angle = (2 * uniform[0] - 1) * settings.hue * 2 * np.pi
        quarter_turn = np.array([[0, 1, -1], [-1, 0, 1], [1, -1, 0]], np.float32) / 3**0.5
        chroma = ops.cos(angle) * chroma + ops.sin(angle) * quarter_turn
    matrix = _either_way(settings.saturation, uniform[1]) * chroma + grey
    matrix *= _either_way(settings.exposure, uniform[2])
    haze, tint = (2 * sensor[:2] - 1) * settings.sensor, (2 * sensor[2:] - 1) * settings.sensor
    contrast = 1 + 0.25 * haze[0]
    matrix *= contrast * (1 + 0.05 * ops.take(tint, np.arange(depth) % 3))
    pixels = ops.matmul(ops.reshape(image, (-1, depth)), matrix)
    offset = (1 - contrast) * 110 + 15 * haze[1] + 0.5
    return ops.reshape(ops.cast(ops.clip(pixels + offset, 0, 255), "uint8"), image.shape)


def draws(images: int) -> int:
    """How many uniform numbers `augment` takes for this many images."""
    return COLOUR_DRAWS + MOSAIC_DRAWS + images * VIEW_DRAWS + SENSOR_DRAWS


def augment(samples: list[tuple[Sample, Framing]], uniform: Tensor, settings: Settings) -> Sample:
    """One training image from one letterboxed image, or from four as a mosaic."""
    size, first = settings.train_size, COLOUR_DRAWS + MOSAIC_DRAWS
    views = [view(*s, uniform[first + i * VIEW_DRAWS :], settings) for i, s in enumerate(samples)]
    if len(views) == 1:
        result = clip(views[0], ops.convert_to_tensor([0, 0, size, size], "float32"))
    else:
        result = mosaic(views, uniform[COLOUR_DRAWS:first], size)
    image, sensor = result.image, uniform[-SENSOR_DRAWS:]
    if settings.sensor:
        image = resharpen(image, sensor[0], settings)
    return result._replace(image=recolour(image, uniform[:COLOUR_DRAWS], sensor[1:], settings))
