"""`Detector`: from files or arrays to boxes in their own pixels."""

import collections
import contextlib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, overload

import numpy as np

from yolo_rs import console, machine
from yolo_rs.config import ViewOptions
from yolo_rs.errors import BadFile, UserError
from yolo_rs.geometry import Array, oriented, upright
from yolo_rs.geometry.letterbox import Letterbox
from yolo_rs.imagery import policy
from yolo_rs.imagery.bands import Misfit
from yolo_rs.imagery.image import Cutout, Image, View
from yolo_rs.imagery.sources import Memento, Source, name_of, open_image
from yolo_rs.inference import scanning
from yolo_rs.inference.detections import Detections
from yolo_rs.inference.runners import BATCH, Kept, Runner
from yolo_rs.inference.tiling import Grid
from yolo_rs.spec import ModelSpec

if TYPE_CHECKING:
    from yolo_rs.imagery.geography import Georeference

# Average precision counts every detection above this score, as Darknet does.
SCORE_FLOOR = 0.005
# An export holds this many detections for each image.
DEFAULT_LIMIT = 2000


class _Whole(NamedTuple):
    view: View
    letterbox: Letterbox
    georef: "Georeference | None"
    source: Source
    shown: policy.Presentation


class _Tiled(NamedTuple):
    source: Source
    shown: policy.Presentation


_Prepared: TypeAlias = _Whole | _Tiled | BadFile


class Detector:
    """Call it with a path, an array, or a list of them. Large images are scanned in tiles.

    Without a `score`, each class has the model's own threshold.
    """

    def __init__(self, runner: Runner, spec: ModelSpec, viewing: ViewOptions | None = None) -> None:
        self.runner, self.spec, self.classes = runner, spec, spec.classes
        self.viewing = viewing or ViewOptions()
        self.bands = policy.bands_for(spec, self.viewing)
        self._said: set[tuple[bool, str]] = set()

    @overload
    def __call__(self, images: Source, score: float | None = ...) -> Detections: ...
    @overload
    def __call__(
        self, images: list[Source] | list[str], score: float | None = ...
    ) -> list[Detections]: ...

    def __call__(
        self, images: Source | Sequence[Source], score: float | None = None
    ) -> Detections | list[Detections]:
        many = isinstance(images, list | tuple)
        sources: Sequence[Source] = images if many else [images]  # type: ignore[assignment, list-item]
        results = []
        for result in self.stream(sources, score):
            if isinstance(result, BadFile):
                raise result
            results.append(result)
        return results if many else results[0]

    def warm_up(self) -> None:
        """Compiles the network, so that it can be timed."""
        size = self.spec.image_size
        self.runner(np.zeros((1, size, size, self.spec.channels), np.uint8), 1.0)

    def stream(
        self, images: Iterable[Source | BadFile], score: float | None = None
    ) -> Iterator[Detections | BadFile]:
        """Yields a result for each image in turn, in flat memory. A bad file yields its error."""
        if score is not None and not 0 <= score <= 1:
            raise UserError(f"The score {score} is not allowed: it must be from 0 to 1.")
        prepared, scores = self._read_ahead(images), self.spec.scores(score)
        while batch := list(itertools.islice(prepared, BATCH)):
            squares = [item.view.pixels for item in batch if isinstance(item, _Whole)]
            found = iter(self.run(np.stack(squares), min(scores)) if squares else ())
            for item in batch:
                if isinstance(item, _Whole):
                    yield self._in_source(next(found), item).above(scores)
                else:
                    yield self._scan(item, scores) if isinstance(item, _Tiled) else item

    def run(self, images: Array, score: float) -> list[Kept]:
        """The runner's results. A point's square gets its corners, which no edge will clip."""
        results = self.runner(images, score)
        if self.spec.head.shape != "point":
            return results
        return [(oriented.as_rows(upright.corners(kept[0])), *kept[1:]) for kept in results]

    def presentation(self, image: Image, source: Source) -> policy.Presentation:
        # A photograph's size would decode it, and its longer side decides alone.
        size = image.size if image.georef else (image.longest,) * 2
        try:
            is_part = isinstance(source, Cutout)
            return policy.present(self.spec, size, image.georef, is_part, self.viewing)
        except (Misfit, UserError) as error:
            raise BadFile(name_of(source), str(error).rstrip(".")) from None

    def grid(self, image: Image, source: Source, shown: policy.Presentation) -> Grid:
        assert shown.scale is not None
        window = source.window if isinstance(source, Cutout) else (0, 0, *image.size)
        overlap = policy.overlap_for(self.spec, self.viewing)
        return Grid(window, shown.scale, self.spec.image_size, overlap)

    def _prepare(self, source: Source | BadFile) -> _Prepared:
        if isinstance(source, BadFile):
            return source
        try:
            with contextlib.closing(open_image(source, self.bands)) as image:
                shown = self.presentation(image, source)
                if shown.tiled:
                    return _Tiled(source, shown)
                view, letterbox = image.letterbox(self.spec.image_size, shown.scale)
                return _Whole(view, letterbox, image.georef, source, shown)
        except BadFile as error:
            return error
        except (Misfit, UserError) as error:
            return BadFile(name_of(source), str(error).rstrip("."))

    def announce(self, name: str, shown: policy.Presentation) -> None:
        """Says each way of showing an image once."""
        if shown.scale is None or (shown.tiled, shown.reason) in self._said:
            return
        self._said.add((shown.tiled, shown.reason))
        how = f"at {shown.scale.prod() ** 0.5:.3g} times its scale, {shown.reason}"
        if shown.tiled:
            size, overlap = (
                self.spec.image_size,
                policy.overlap_for(self.spec, self.viewing),
            )
            console.say(
                f"Scanning {name} in tiles of {size} px that overlap by {overlap:.0%}, {how}."
            )
        else:
            console.say(f"Showing {name} {how}.")

    def _read_ahead(self, images: Iterable[Source | BadFile]) -> Iterator[_Prepared]:
        if isinstance(images, list) and len(images) == 1:  # A thread would only add its own cost.
            yield self._prepare(images[0])
            return
        waiting: collections.deque[Future[_Prepared]] = collections.deque()
        with ThreadPoolExecutor(min(BATCH, machine.cores())) as pool:
            for source in images:
                waiting.append(pool.submit(self._prepare, source))
                if len(waiting) > BATCH:
                    yield waiting.popleft().result()
            while waiting:
                yield waiting.popleft().result()

    def _in_source(self, kept: Kept, item: _Whole) -> Detections:
        (boxes, scores, classes), letterbox = kept, item.letterbox
        self.announce(name_of(item.source), item.shown)
        size = (letterbox.source_width, letterbox.source_height)
        rows = letterbox.to_source(boxes)
        found = Detections(
            rows,
            scores,
            classes,
            self.classes,
            size,
            item.georef,
            self.spec.head.shape,
            Memento(item.source),
        )
        return found.where(scanning.mostly_valid(boxes, item.view.valid)).in_image()

    def _scan(self, item: _Tiled, scores: tuple[float, ...]) -> Detections | BadFile:
        spec = self.spec
        cutout = item.source if isinstance(item.source, Cutout) else None
        self.announce(name_of(item.source), item.shown)
        try:
            with contextlib.closing(open_image(item.source, self.bands, bool(cutout))) as image:
                grid = self.grid(image, item.source, item.shown)
                outline = cutout.outline if cutout else None
                kept = scanning.scan(self.run, image, grid, spec, outline, min(scores))
                found = Detections(
                    *kept,
                    self.classes,
                    image.size,
                    image.georef,
                    spec.head.shape,
                    Memento(item.source),
                )
        except BadFile as error:
            return error
        return found.above(scores).in_image().within(cutout)
