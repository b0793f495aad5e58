"""Decoded training images, in an order that follows from the seed alone."""

import contextlib
import functools
import threading

import numpy as np

from yolo_rs.config import Config
from yolo_rs.datasets.record import CROWD, NORMAL, Record
from yolo_rs.geometry import Array, oriented, upright
from yolo_rs.geometry.letterbox import Letterbox
from yolo_rs.imagery import sources
from yolo_rs.imagery.bands import Bands
from yolo_rs.imagery.image import Image
from yolo_rs.recipes.assignment import CROWD_REGION, IGNORED, UNLABELLED

# This share of crops is placed at random, so that the network also sees empty ground.
RANDOM_CROPS = 0.2
# Crops are cut from images this many times as fine as the input, where the files have that detail.
# Most crops then shrink them, as detection does. Enlarged, they would be softer than what it sees.
MOST_DETAIL = 1.3


def _longest_side(record: Record) -> int:
    """In its file's pixels."""
    if not record.cutout:
        return max(record.size)
    left, top, right, bottom = record.cutout.window
    return max(right - left, bottom - top)


class Sampler:
    """Letterboxed images and chips with their boxes. As many are kept as `cache_mb` allows."""

    def __init__(self, records: list[Record], config: Config) -> None:
        self.records, self._config = records, config
        finest = config.image_size * (MOST_DETAIL if config.crop_size else 1)
        native = np.median([*map(_longest_side, records)])
        self.size = int(np.clip(native, config.image_size, finest))  # Of the images it gives.
        self.capacity = config.cache_mb * 2**20 // (config.channels * self.size**2)
        self._bands = Bands(tuple(map(int, config.bands)), config.stretch)
        # Every image comes as often as any other, so keeping the first beats keeping the latest.
        self.cache: dict[int, tuple[Array, Array, Array]] = {}
        self._has_chips = any(record.cutout for record in records)
        self._lock = threading.Lock()
        self._order = functools.lru_cache(4)(self._shuffle)
        pairs = [(c, i) for i, r in enumerate(records) for c in {*r.classes[r.kinds == NORMAL]}]
        # Each pair of a class and an image that holds it, with a chance that favours rare classes.
        self._pairs = np.array(pairs, int).reshape(-1, 2)
        holders = np.bincount(self._pairs[:, 0])[self._pairs[:, 0]]
        self._chances = np.cumsum(holders ** -float(config.balance))

    def _shuffle(self, epoch: int) -> Array:
        return np.random.default_rng([self._config.seed, epoch]).permutation(len(self.records))

    def index_at(self, position: int) -> int:
        """Which record stands at this place in the endless, shuffled sequence."""
        epoch, offset = divmod(int(position), len(self.records))
        return int(self._order(epoch)[offset])

    def _sample(self, image: Image, record: Record) -> tuple[Array, Array, Array]:
        pixels, boxes = record.at_input(image, self.size)
        others = np.where(record.kinds >= CROWD, CROWD_REGION, IGNORED)
        classes = np.where(record.kinds == NORMAL, record.classes, others).astype(np.int32)
        if record.unlabelled:
            everywhere = oriented.as_rows(upright.corners(np.array([[0, 0, self.size, self.size]])))
            marks = UNLABELLED - np.array(record.unlabelled, np.int32)
            boxes = np.vstack(
                [*[everywhere[:, : boxes.shape[1]]] * len(marks), boxes], dtype=np.float32
            )
            classes = np.concatenate([marks, classes])
        return pixels, boxes, classes

    def load(self, index: int) -> tuple[Array, Array, Array]:
        """A record's image, boxes and classes, at `size`."""
        if index in self.cache:
            return self.cache[index]
        record = self.records[index]
        with contextlib.closing(
            sources.open_image(record.image, self._bands, bool(record.cutout))
        ) as image:
            sample = self._sample(image, record)
        with self._lock:
            if len(self.cache) < self.capacity:
                self.cache[index] = sample
        return sample

    def choose(self, position: int, part: int) -> tuple[int, Array, Array, Array]:
        """A record's index and its `Framing`. Parts 1 to 3 complete a mosaic."""
        config, size = self._config, self.size
        detail = np.array(size / config.image_size, np.float32)
        random = np.random.default_rng([config.seed, int(position), int(part), 1])
        index = int(random.integers(len(self.records))) if part else self.index_at(position)
        wanted = None
        # Most of a scene is background, which would crowd out the objects.
        seeks = (config.crop_size or self._has_chips) and len(self._pairs)
        if seeks and random.random() >= RANDOM_CROPS:
            chosen = np.searchsorted(self._chances, random.random() * self._chances[-1])
            wanted, index = self._pairs[chosen].tolist()
        if not config.crop_size:
            square = np.array([0, 0, size, size], np.float32)
            return index, square, square, detail
        record = self.records[index]
        layout = Letterbox.fit(*record.size, size)
        bounds = layout.to_input(np.array([0, 0, *record.size]))
        # Where objects are mostly in the middle of their image, a network would learn that.
        bounds += config.shift * config.train_size * detail * np.array([-1, -1, 1, 1], np.float32)
        if wanted is None:
            return index, bounds, bounds, detail
        own = record.boxes[(record.classes == wanted) & (record.kinds == NORMAL)]
        return index, layout.to_input(random.choice(own)), bounds, detail

    def draw(self, position: int, part: int) -> tuple[Array, ...]:
        """The fields of a `Sample` and of its `Framing`."""
        index, *framing = self.choose(position, part)
        return *self.load(index), *framing
