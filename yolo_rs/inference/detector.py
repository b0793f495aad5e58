"""`Detector`: from files or arrays to boxes in their own pixels."""

import collections
import contextlib
import copy
import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, NamedTuple, TypeAlias, overload

import numpy as np

from yolo_rs import console, machine
from yolo_rs.config import ViewOptions
from yolo_rs.datasets.record import class_indices
from yolo_rs.errors import BadFile, UserError, suggest
from yolo_rs.geometry import Array, oriented, upright
from yolo_rs.geometry.letterbox import Letterbox
from yolo_rs.imagery import policy
from yolo_rs.imagery.bands import Misfit
from yolo_rs.imagery.image import Cutout, Image, View
from yolo_rs.imagery.sources import Memento, Source, name_of, open_image
from yolo_rs.inference import scale_sample, scale_search, scanning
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


def _chosen(wanted: tuple[str, ...], classes: tuple[str, ...]) -> list[int]:
    """The numbers of the classes that --classes names, in the model's order."""
    indices = class_indices(wanted or classes, classes)
    if -1 in indices:
        name = wanted[indices.index(-1)]
        raise UserError(
            f"--classes names {name}, but the model has: {', '.join(classes)}."
            + suggest(name, classes)
        )
    return sorted({*indices}) if wanted else [*range(len(classes))]


class Detector:
    """Call it with a path, an array, or a list of them. Large images are scanned in tiles.

    Without a `score`, each class has the model's own threshold.
    """

    def __init__(self, runner: Runner, spec: ModelSpec, viewing: ViewOptions | None = None) -> None:
        self.runner, self.model, self.viewing = runner, spec, viewing or ViewOptions()
        self._kept = _chosen(self.viewing.classes, spec.classes)
        self.spec = spec.with_classes(self._kept)  # With only the classes that are looked for.
        self.classes = self.spec.classes
        # For each of the model's classes, its number among those. -1 leaves it out.
        self._numbers = np.full(len(spec.classes), -1)
        self._numbers[self._kept] = range(len(self._kept))
        self._passes: list[Detector] = []
        self.bands = policy.bands_for(spec, self.viewing)
        self._said: set[tuple[bool, str]] = set()
        self._is_quiet = False  # The search has said how its passes show an image.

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

    def for_imagery(self, images: Sequence[Source]) -> "Detector":
        """A detector that keeps the scales found for these images, and never searches again."""
        settled = copy.copy(self)
        settled._passes = self.passes(images)
        return settled

    def passes(self, images: Sequence[Source | BadFile]) -> list["Detector"]:
        """A detector for each scale that these images are seen at. Each finds its own classes."""
        if self._passes or not policy.searches(self.spec, self.viewing):
            return self._passes or [self]
        chosen = scale_search.find(self.runner, self.model, self.bands, images, self._kept)
        return [*map(self._for_pass, chosen)]

    def _for_pass(self, chosen: scale_search.Pass) -> "Detector":
        detector = copy.copy(self)
        detector.spec = dataclasses.replace(self.spec, imagery=chosen.imagery)
        detector.viewing = dataclasses.replace(self.viewing, scale=None)
        is_own = np.isin(range(len(self._numbers)), chosen.classes)
        detector._numbers, detector._is_quiet = np.where(is_own, self._numbers, -1), True
        return detector

    def finds(self, classes: Array) -> Array:
        """Which of these class numbers are this pass's."""
        return np.isin(classes, self._numbers)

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
        sample = images if isinstance(images, Sequence) else []
        if not sample and not self._passes and policy.searches(self.spec, self.viewing):
            sample = [*itertools.islice(images := iter(images), scale_sample.MOST_TILES)]
            images = itertools.chain(sample, images)
        passes, scores = self.passes(sample), self.spec.scores(score)
        is_shared = images is sample or len(passes) == 1
        copies = [images] * len(passes) if is_shared else itertools.tee(images, len(passes))
        streams = (p._stream(own, scores) for p, own in zip(passes, copies, strict=True))
        for results in zip(*streams, strict=True):
            found = [result for result in results if isinstance(result, Detections)]
            failed = [result for result in results if isinstance(result, BadFile)]
            yield failed[0] if failed else found[0].joined(found[1:]) if found[1:] else found[0]

    def _stream(
        self, images: Iterable[Source | BadFile], scores: tuple[float, ...]
    ) -> Iterator[Detections | BadFile]:
        prepared = self._read_ahead(images)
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
        if self._numbers.min() < 0:
            results = [self._own(*kept) for kept in results]
        if self.spec.head.shape != "point":
            return results
        return [(oriented.as_rows(upright.corners(kept[0])), *kept[1:]) for kept in results]

    def _own(self, rows: Array, scores: Array, classes: Array) -> Kept:
        numbers = self._numbers[classes.astype(int)]
        return rows[numbers >= 0], scores[numbers >= 0], numbers[numbers >= 0]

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
        if self._is_quiet or shown.scale is None or (shown.tiled, shown.reason) in self._said:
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
