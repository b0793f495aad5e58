"""python -m yolo_rs.detect [--model=DIR] [--output=FILE] [--draw=DIR] IMAGE|FOLDER|SCENE ...

Finds objects in images, and in scenes of any size. Without --output it prints CSV. If an image
cannot be read, the others are finished and the exit status is 1. A scene may be an https://, s3://
or gs:// address. Work on scenes is stored as it goes, and the same command goes on from it.
"""

import dataclasses
import functools
import importlib.util
import re
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal

from yolo_rs import command
from yolo_rs.config import Precision, ViewOptions
from yolo_rs.errors import UserError
from yolo_rs.options import option


@dataclasses.dataclass(frozen=True)
class Flags(ViewOptions):
    model: str = option(
        "", "A run, an export or a server's address. By default, the shipped model."
    )
    output: str = option("", "A .csv or COCO .json file, or for a map a .gpkg or .geojson file.")
    draw: str = option("", "A folder for copies of the images with their boxes.")
    score: float | None = option(
        None, "Keep detections that score above this. By default, the model's own thresholds.", 0, 1
    )
    aoi: str = option("", "A vector file. Only the ground inside its polygons is searched.")
    zones: str = option("", "A vector file. A map also gets the counts in each of its polygons.")
    crs: str = option("", "The CRS of a GeoPackage, as EPSG:32633. By default, most scenes' own.")
    dates: Literal["apart", "together"] = option(
        "apart", "Whether a map counts scenes of different dates each for itself, or as one."
    )
    cluster: str = option("", "A Dask scheduler, as tcp://HOST:PORT, whose workers do the search.")
    precision: Precision = option("auto", "What a run computes in. float32 matches its export.")


def _detect(given: dict[str, Any], paths: list[str]) -> int:
    flags = Flags(**given)
    if not paths:
        raise UserError("No image is named: add images, or folders of them, after the flags.")

    if flags.cluster and not re.fullmatch(r"(tcp|tls)://[^/\s]+:\d+", flags.cluster):
        raise UserError(f"--cluster={flags.cluster} is no scheduler: write tcp://HOST:PORT.")
    if flags.cluster and not importlib.util.find_spec("distributed"):
        raise UserError("--cluster needs Dask: install it with `pip install 'dask[distributed]'`.")

    from yolo_rs.imagery import photos
    from yolo_rs.inference import batch, loading

    output = Path(flags.output).expanduser() if flags.output else None
    if output:
        if output.suffix.lower() not in batch.SUFFIXES or output.is_dir():
            raise UserError(
                f"--output={output} must be a file ending in .gpkg, .geojson, .csv or .json."
            )
        command.output_folder("output", str(output.parent))
    if (flags.zones or flags.crs) and not batch.is_map(output):
        raise UserError("--zones and --crs are for a map: add --output=FILE.gpkg.")
    draw = command.output_folder("draw", flags.draw)
    images = batch.find_images(paths)
    drawn = batch.picture_paths(images, draw) if draw else {}
    if output:
        batch.check_output(output, [flags.aoi, flags.zones, *images])
    viewing = ViewOptions(
        **{f.name: getattr(flags, f.name) for f in dataclasses.fields(ViewOptions)}
    )
    detector = loading.load(flags.model, flags.precision, viewing)
    if flags.aoi or batch.is_map(output):
        margin = functools.partial(batch.aoi_margin, detector)
        images = batch.on_the_ground(images, "--aoi" if flags.aoi else "a map", flags.aoi, margin)
    tally = batch.Tally(len(images), drawn)
    has_scenes = not all(image.lower().endswith(photos.PHOTO_SUFFIXES) for image in images)
    if flags.cluster or batch.is_map(output) or (output and has_scenes):
        from yolo_rs.survey import job  # Shapely and GDAL take a while to load.

        settings = job.Settings(*(getattr(flags, name) for name in job.Settings._fields))
        job.run(detector, images, output, settings, tally)
    else:
        batch.detect_files(detector, images, flags.score, output, tally)
    return tally.finish()


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(__doc__, Flags, _detect, arguments, positional=True)


if __name__ == "__main__":
    sys.exit(main())
