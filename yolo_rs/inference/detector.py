"""`Detector`: from files or arrays to boxes in their own pixels."""

import collections
import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Protocol, TypeAlias, overload

import numpy as np

from yolo_rs.boxes import Array, Letterbox, area
from yolo_rs.errors import UserError
from yolo_rs.files import PathLike
from yolo_rs.imagery import photos
from yolo_rs.runs import ModelInfo

DEFAULT_SCORE = 0.25
# Average precision counts every detection above this score, as Darknet does.
SCORE_FLOOR = 0.005
# An export holds this many detections for each image.
DEFAULT_LIMIT = 2000
BATCH = 8

Source: TypeAlias = PathLike | Array
_Prepared: TypeAlias = tuple[Array, Letterbox] | photos.UnreadableImage


class Runner(Protocol):
    def __call__(self, images: Array, score: float) -> list[tuple[Array, Array, Array]]:
        """From uint8 [batch, size, size, 3] to each image's boxes, scores and classes after NMS."""


@dataclasses.dataclass(frozen=True, eq=False)
class Detections:
    """What was found in one image, best first."""

    boxes: Array  # [n, 4]: xmin, ymin, xmax, ymax in the image's pixels.
    scores: Array  # [n]
    classes: Array  # [n]: indices into `names`.
    names: tuple[str, ...]
    image_size: tuple[int, int]  # Width and height.

    @property
    def labels(self) -> Array:
        """Each box's class name."""
        return np.array(self.names)[self.classes]

    def __len__(self) -> int:
        return len(self.scores)

    def where(self, keep: Array) -> "Detections":
        return dataclasses.replace(
            self, boxes=self.boxes[keep], scores=self.scores[keep], classes=self.classes[keep]
        )


def _as_rgb(source: Array) -> Array:
    array = np.asarray(source)
    if array.ndim == 2:
        array = np.dstack([array] * 3)
    if array.dtype != np.uint8 or array.ndim != 3 or array.shape[2] != 3 or not array.size:
        raise UserError(
            f"An image is {array.dtype} of shape {array.shape}: give uint8 RGB, [height, width, 3]."
        )
    return np.ascontiguousarray(array)


class Detector:
    """Call it with a path, an RGB array, or a list of them."""

    def __init__(self, runner: Runner, info: ModelInfo) -> None:
        self.runner, self.info, self.classes = runner, info, info.classes

    @overload
    def __call__(self, images: Source, score: float = ...) -> Detections: ...
    @overload
    def __call__(
        self, images: list[Source] | list[str], score: float = ...
    ) -> list[Detections]: ...

    def __call__(
        self, images: Source | Sequence[Source], score: float = DEFAULT_SCORE
    ) -> Detections | list[Detections]:
        many = isinstance(images, list | tuple)
        sources: Sequence[Source] = images if many else [images]  # type: ignore[assignment, list-item]
        results = []
        for result in self.stream(sources, score):
            if isinstance(result, photos.UnreadableImage):
                raise result
            results.append(result)
        return results if many else results[0]

    def stream(
        self, images: Iterable[Source], score: float = DEFAULT_SCORE
    ) -> Iterator[Detections | photos.UnreadableImage]:
        """Yields a result for each image in turn, in flat memory. A bad file yields its error."""
        if not 0 <= score <= 1:
            raise UserError(f"The score {score} is not allowed: it must be from 0 to 1.")
        prepared = self._read_ahead(images)
        while batch := list(itertools.islice(prepared, BATCH)):
            squares = [item[0] for item in batch if isinstance(item, tuple)]
            found = iter(self.runner(np.stack(squares), score) if squares else ())
            for item in batch:
                yield self._in_source(*next(found), item[1]) if isinstance(item, tuple) else item

    def _prepare(self, source: Source) -> _Prepared:
        try:
            image = (
                photos.read(source) if isinstance(source, str | os.PathLike) else _as_rgb(source)
            )
        except photos.UnreadableImage as error:
            return error
        return photos.letterbox(image, self.info.config.image_size)

    def _read_ahead(self, images: Iterable[Source]) -> Iterator[_Prepared]:
        waiting: collections.deque[Future[_Prepared]] = collections.deque()
        with ThreadPoolExecutor(min(BATCH, os.cpu_count() or 1)) as pool:
            for source in images:
                waiting.append(pool.submit(self._prepare, source))
                if len(waiting) > BATCH:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

    def _in_source(
        self, boxes: Array, scores: Array, classes: Array, place: Letterbox
    ) -> Detections:
        size = (place.source_width, place.source_height)
        found = Detections(place.to_source(boxes), scores, classes, self.classes, size)
        return found.where(area(found.boxes) > 0)  # The others lay wholly in the padding.
