"""Decoded training images, in an order that follows from the seed alone."""

import functools
import threading

import numpy as np

from yolo_rs.boxes import Array
from yolo_rs.config import Config
from yolo_rs.datasets.record import NORMAL, Record
from yolo_rs.imagery import photos
from yolo_rs.pipeline.augment import UNTAUGHT


class Source:
    """Letterboxed images with their boxes, of which as many are kept as `cache_mb` allows."""

    def __init__(self, records: list[Record], config: Config) -> None:
        self.records, self._size, self._seed = records, config.image_size, config.seed
        self.capacity = config.cache_mb * 2**20 // (3 * self._size**2)
        # Every image comes once an epoch, so keeping the first ones beats keeping the latest.
        self.cache: dict[int, tuple[Array, Array, Array]] = {}
        self._lock = threading.Lock()
        self._order = functools.lru_cache(4)(self._shuffle)

    def _shuffle(self, epoch: int) -> Array:
        return np.random.default_rng([self._seed, epoch]).permutation(len(self.records))

    def index_at(self, position: int) -> int:
        """Which record stands at this place in the endless, shuffled sequence."""
        epoch, offset = divmod(int(position), len(self.records))
        return int(self._order(epoch)[offset])

    def load(self, index: int) -> tuple[Array, Array, Array]:
        """A record's image, boxes and classes at the network's input."""
        index = int(index)
        if index in self.cache:
            return self.cache[index]
        record = self.records[index]
        image, place = photos.letterbox(photos.read(record.image), self._size)
        classes = np.where(record.kinds == NORMAL, record.classes, UNTAUGHT).astype(np.int32)
        sample = image, place.to_input(record.boxes), classes
        with self._lock:
            if len(self.cache) < self.capacity:
                self.cache[index] = sample
        return sample
