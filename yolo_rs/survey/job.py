"""A whole survey: from scenes to one map, going on from whatever is stored."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import shapely

import yolo_rs
from yolo_rs import addresses, console, machine, receipts, runs
from yolo_rs.config import Precision
from yolo_rs.errors import BadFile, UserError
from yolo_rs.imagery import outlines
from yolo_rs.inference import batch, loading, scanning
from yolo_rs.inference.detections import Detections
from yolo_rs.inference.detector import Detector
from yolo_rs.survey import dates, maps, plan, search, stitching, store, zones
from yolo_rs.survey.plan import Block, Scan, Scene
from yolo_rs.survey.progress import Progress
from yolo_rs.survey.stitching import Sight
from yolo_rs.survey.zones import Observed


class Settings(NamedTuple):
    """`detect`'s flags of the same names."""

    model: str
    precision: Precision
    score: float | None
    cluster: str
    crs: str
    zones: str
    dates: str


class _Survey:
    def __init__(self, detector: Detector, settings: Settings, tally: batch.Tally) -> None:
        self.detector, self.settings, self.tally = detector, settings, tally
        self.scores = detector.spec.scores(settings.score)
        self._floor = min(scanning.PART_SCORE, *self.scores)
        self._files = loading.model_files(settings.model, settings.precision)
        described = runs.as_json(detector.spec), settings.precision, self._floor
        digest = hashlib.sha256(repr((yolo_rs.__version__, described, detector.viewing)).encode())
        for path in self._files.values():
            digest.update(path.read_bytes())
        self._key = digest.hexdigest()

    def plan(self, images: batch.Inputs) -> list[Scene]:
        passes = self.detector.passes([*images.values()])

        def attempt(source: batch.Input) -> Scene | BadFile:
            try:
                return (
                    source if isinstance(source, BadFile) else plan.scene(passes, source, self._key)
                )
            except BadFile as error:
                return error

        scenes = []
        with ThreadPoolExecutor(machine.cores()) as pool:
            for result in console.track(
                pool.map(attempt, images.values()), len(images), "Planning"
            ):
                if isinstance(result, BadFile):
                    self.tally.fail(result)
                else:
                    for scan in result.scans:
                        scan.detector.announce(result.name, scan.shown)
                    scenes.append(result)
        return scenes

    def _outcomes(self, blocks: list[Block]) -> Generator[search.Outcome, None, None]:
        if not self.settings.cluster:
            return search.here(self.detector, blocks, self._floor)
        from yolo_rs.survey import cluster

        files = {name: path.read_bytes() for name, path in self._files.items()}
        model = cluster.Model(
            self._key, self.settings.model, files, self.settings.precision, self.detector.viewing
        )
        return cluster.on(self.settings.cluster, model, blocks, self._floor)

    def scan(self, scenes: list[Scene], kept: store.Store) -> list[Scene]:
        """Searches the blocks that are not stored yet. Returns the scenes that are now complete."""
        blocks, stored = (
            {block.key: block for scene in scenes for block in scene.blocks},
            kept.keys(),
        )
        waiting, failures = (
            [b for key, b in blocks.items() if key not in stored],
            dict[str, BadFile](),
        )
        if done := len(blocks) - len(waiting):
            console.say(f"Stored from before: {done:,} of {console.counted(len(blocks), 'block')}.")
        with contextlib.ExitStack() as stack:
            reached = stack.enter_context(console.bar(sum(b.tiles for b in waiting), "Scanning"))
            progress = Progress(scenes, waiting, reached)
            for key, outcome in (
                stack.enter_context(contextlib.closing(self._outcomes(waiting))) if waiting else ()
            ):
                if isinstance(outcome, BadFile):
                    failures.setdefault(key, outcome)
                else:
                    kept.put(key, outcome)
                progress.finished(key)
        complete = []
        for scene in scenes:
            if errors := [failures[block.key] for block in scene.blocks if block.key in failures]:
                self.tally.fail(BadFile(scene.name, errors[0].reason))
            else:
                complete.append(scene)
        return complete

    def sight(self, scene: Scene, kept: store.Store, date: str) -> Sight:
        """A scene's objects, with the faint ones that its edge may have cut."""
        sights = (self._sight(scene, scan, kept, date) for scan in scene.scans)
        # The finest scale follows the edge of the data most closely.
        finest, *others = sorted(sights, key=lambda sight: -sight.gain)
        found = finest.found.joined([other.found for other in others]) if others else finest.found
        return finest._replace(found=found, gain=[finest, *others][-1].gain)

    def _sight(self, scene: Scene, scan: Scan, kept: store.Store, date: str) -> Sight:
        spec, parts = self.detector.spec, [kept.get(block.key) for block in scan.blocks]
        grid, size = scan.blocks[0].grid, parts[0].size
        columns = (
            scanning.merged([part.found for part in parts], grid, spec)
            if grid
            else parts[0].found[:3]
        )
        found = Detections(*columns, spec.classes, size, scene.georef, spec.head.shape).in_image()
        found, scale = found.where(scan.detector.finds(found.classes)), scan.shown.scale
        gain = spec.image_size / max(size) if scale is None else float(scale.prod() ** 0.5)
        seen = outlines.polygonal(
            shapely.union_all([part.seen for part in parts]).simplify(0.75 / gain)
        )
        sight = Sight(found, seen, gain, date)
        keep = found.scores > np.array(self.scores)[found.classes]
        keep[~keep] = sight._replace(found=found.where(~keep)).cut()
        return sight._replace(found=found.where(keep))


def _overlap(a: Sight, b: Sight) -> bool:
    return not (a.seen & stitching.moved(b.seen, b, a)).buffer(-a.margin).is_empty


def _stitched(sights: list[Sight]) -> tuple[list[Detections], bool]:
    """Also returns whether any ground is counted for several dates."""
    pairs = stitching.neighbours(sights)
    apart = [(a, b) for a, b in pairs if sights[a].date != sights[b].date]
    pairs = sorted({*pairs} - {*apart})
    if pairs:
        console.say(
            "Each object is counted once where scenes overlap or touch "
            f"({console.counted(len(pairs), 'pair')})."
        )
    repeated = next(((a, b) for a, b in apart if _overlap(sights[a], sights[b])), None)
    if repeated:
        one, other = (sights[i].date or "no date" for i in repeated)
        console.say(
            f"Scenes of different dates overlap, such as {one} and {other}. Each date is counted "
            "for itself: --dates=together takes them as one."
        )
    return stitching.stitch(sights, pairs), bool(repeated)


def run(
    detector: Detector,
    images: batch.Inputs,
    output: Path | None,
    settings: Settings,
    tally: batch.Tally,
) -> None:
    survey, is_map = _Survey(detector, settings, tally), batch.is_map(output)
    areas = zones.read(settings.zones) if settings.zones else None
    scenes = survey.plan(images)
    georefs = [scene.georef for scene in scenes if scene.georef]
    if output and is_map:
        crs = (
            maps.given_crs(settings.crs, georefs, output)
            if settings.crs
            else maps.common_crs(georefs, output)
        )
        if areas and (beside := maps.counts_file(output)):
            receipts.require_replaceable(beside)
        if areas and not areas.crs:
            areas = dataclasses.replace(areas, crs=georefs[0].crs)
        if areas and not any(len(areas.on(georef)[0]) for georef in georefs):
            raise UserError(f"--zones={settings.zones} touches no scene: check the CRS of both.")
    with store.beside(output) as kept:
        complete = survey.scan(scenes, kept)
        days = dates.of_scenes(complete) if settings.dates == "apart" else [""] * len(complete)
        sights = (survey.sight(s, kept, date) for s, date in zip(complete, days, strict=True))

        def results(found: Iterable[Detections]) -> Iterator[tuple[str, Detections]]:
            for scene, own in zip(complete, found, strict=True):
                yield (
                    scene.name,
                    tally.add(scene.given, own.above(survey.scores).within(scene.cutout)),
                )

        if output and is_map:
            held = [*sights]
            found, by_date = _stitched(held)
            observed = [
                Observed(
                    name,
                    addresses.public(scene.path),
                    sight.date,
                    own,
                    sight.seen & scene.cutout.outline if scene.cutout else sight.seen,
                )
                for scene, sight, (name, own) in zip(complete, held, results(found), strict=True)
            ]
            del held, found
            maps.write(observed, output, crs, areas, by_date)
        else:
            batch.write_table(results(sight.found for sight in sights), detector.spec, output)
            if len(georefs) > 1:
                console.say("These are each scene's own objects. A map counts overlaps only once.")
        kept.keep_only(block.key for scene in scenes for block in scene.blocks)
