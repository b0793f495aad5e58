"""python -m yolo_rs.detect [--model=DIR] [--output=FILE] [--draw=DIR] IMAGE|FOLDER|SCENE ...

Finds objects in images, and in scenes of any size. Without --output it prints CSV. If an image
cannot be read, the others are finished and the exit status is 1.
"""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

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
    precision: Precision = option("auto", "What a run computes in. float32 matches its export.")


def _detect(given: dict[str, Any], paths: list[str]) -> int:
    flags = Flags(**given)
    if not paths:
        raise UserError("No image is named: add images, or folders of them, after the flags.")

    from yolo_rs.inference import batch, loading

    output = Path(flags.output).expanduser() if flags.output else None
    if output:
        if output.suffix.lower() not in batch.SUFFIXES or output.is_dir():
            raise UserError(
                f"--output={output} must be a file ending in .gpkg, .geojson, .csv or .json."
            )
        command.output_folder("output", str(output.parent))
    draw = command.output_folder("draw", flags.draw)
    images = batch.find_images(paths)
    drawn = batch.picture_paths(images, draw) if draw else {}
    if output:
        batch.check_output(output, [flags.aoi, *images])
    if flags.aoi or (output and output.suffix.lower() in batch.MAP_SUFFIXES):
        images = batch.on_the_ground(images, "--aoi" if flags.aoi else "a map", flags.aoi)
    detector = loading.load(flags.model, flags.precision, flags)
    return batch.detect_files(detector, images, flags.score, output, drawn)


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(__doc__, Flags, _detect, arguments, positional=True)


if __name__ == "__main__":
    sys.exit(main())
