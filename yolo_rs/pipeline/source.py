"""Decoded training images, in an order that follows from the seed alone."""

import functools
import threading

import numpy as np

from yolo_rs.boxes import Array, Letterbox
from yolo_rs.config import Config
from yolo_rs.datasets.record import NORMAL, Record
from yolo_rs.imagery import photos
from yolo_rs.pipeline.augment import UNTAUGHT

# This share of crops is placed at random, so that the network also sees empty ground.
RANDOM_CROPS = 0.2


class Source:
    """Letterboxed images with their boxes, of which as many are kept as `cache_mb` allows."""

    def __init__(self, records: list[Record], config: Config) -> None:
        self.records, self._config = records, config
        self.capacity = config.cache_mb * 2**20 // (3 * config.image_size**2)
        # Every image comes as often as any other, so keeping the first beats keeping the latest.
        self.cache: dict[int, tuple[Array, Array, Array]] = {}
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

    def load(self, index: int) -> tuple[Array, Array, Array]:
        """A record's image, boxes and classes at the network's input."""
        if index in self.cache:
            return self.cache[index]
        record = self.records[index]
        image, place = photos.letterbox(photos.read(record.image), self._config.image_size)
        classes = np.where(record.kinds == NORMAL, record.classes, UNTAUGHT).astype(np.int32)
        sample = image, place.to_input(record.boxes), classes
        with self._lock:
            if len(self.cache) < self.capacity:
                self.cache[index] = sample
        return sample

    def draw(self, position: int, part: int) -> tuple[Array, ...]:
        """The fields of a `Sample` and of its `Framing`. Parts 1 to 3 complete a mosaic."""
        config, size = self._config, self._config.image_size
        random = np.random.default_rng([config.seed, int(position), int(part), 1])
        index = int(random.integers(len(self.records))) if part else self.index_at(position)
        if not config.crop_size:
            square = np.array([0, 0, size, size], np.float32)
            return *self.load(index), square, square
        wanted = None
        if len(self._pairs) and random.random() >= RANDOM_CROPS:
            chosen = np.searchsorted(self._chances, random.random() * self._chances[-1])
            wanted, index = self._pairs[chosen].tolist()
        image, boxes, classes = self.load(index)
        width, height = self.records[index].size
        bounds = Letterbox.fit(width, height, size).to_input(np.array([0, 0, width, height]))
        focus = bounds if wanted is None else random.choice(boxes[classes == wanted])
        return image, boxes, classes, focus, bounds
