"""Decoded training images, in an order that follows from the seed alone."""

import contextlib
import functools
import threading

import cv2
import numpy as np

from yolo_rs.config import Config
from yolo_rs.datasets.record import CROWD, NORMAL, Record
from yolo_rs.geometry import Array
from yolo_rs.geometry.letterbox import Letterbox
from yolo_rs.imagery import sources
from yolo_rs.imagery.bands import Bands
from yolo_rs.imagery.image import Image
from yolo_rs.recipes.assignment import CROWD_REGION, IGNORED

# This share of crops is placed at random, so that the network also sees empty ground.
RANDOM_CROPS = 0.2
# Resampling a crop blurs it, and a network that never saw a sharp edge draws small boxes too
# small. This filter takes out beforehand about what bilinear interpolation adds on average.
_SHARPEN = np.array([-0.1, 1.2, -0.1])


class Sampler:
    """Letterboxed images and chips with their boxes. As many are kept as `cache_mb` allows."""

    def __init__(self, records: list[Record], config: Config) -> None:
        self.records, self._config = records, config
        self.capacity = config.cache_mb * 2**20 // (config.channels * config.image_size**2)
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
        pixels, boxes = record.at_input(image, self._config.image_size)
        if self._config.crop_size:
            pixels = cv2.sepFilter2D(pixels, -1, _SHARPEN, _SHARPEN)
        others = np.where(record.kinds >= CROWD, CROWD_REGION, IGNORED)
        classes = np.where(record.kinds == NORMAL, record.classes, others).astype(np.int32)
        return pixels, boxes, classes

    def load(self, index: int) -> tuple[Array, Array, Array]:
        """A record's image, boxes and classes at the network's input."""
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

    def choose(self, position: int, part: int) -> tuple[int, Array, Array]:
        """A record's index and its `Framing`. Parts 1 to 3 complete a mosaic."""
        config, size = self._config, self._config.image_size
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
            return index, square, square
        record = self.records[index]
        layout = Letterbox.fit(*record.size, size)
        bounds = layout.to_input(np.array([0, 0, *record.size]))
        # Where objects are mostly in the middle of their image, a network would learn that.
        bounds += config.shift * config.train_size * np.array([-1, -1, 1, 1], np.float32)
        if wanted is None:
            return index, bounds, bounds
        own = record.boxes[(record.classes == wanted) & (record.kinds == NORMAL)]
        return index, layout.to_input(random.choice(own)), bounds

    def draw(self, position: int, part: int) -> tuple[Array, ...]:
        """The fields of a `Sample` and of its `Framing`."""
        index, *framing = self.choose(position, part)
        return *self.load(index), *framing
