"""python -m yolo_rs.detect --model=DIR [--output=FILE] [--draw=DIR] [--score=0.25] IMAGE|FOLDER ...

Finds objects in images. Without --output it prints CSV. If an image cannot be read, the others
are finished and the exit status is 1.
"""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from yolo_rs import command, options
from yolo_rs.config import Precision
from yolo_rs.errors import UserError
from yolo_rs.options import option


@dataclasses.dataclass(frozen=True)
class Flags(options.Checked):
    model: str = option("", "A run folder or an export.")
    output: str = option("", "A .csv or a COCO .json file.")
    draw: str = option("", "A folder for copies of the images with their boxes.")
    score: float = option(0.25, "Keep detections that score above this.", 0, 1)
    precision: Precision = option("auto", "What a run computes in. float32 matches its export.")


def _detect(given: dict[str, Any], places: list[str]) -> int:
    flags = Flags(**given)
    if not places:
        raise UserError("No image is named: add images, or folders of them, after the flags.")

    from yolo_rs.inference import batch, loading, outputs

    output = Path(flags.output).expanduser() if flags.output else None
    if output:
        if output.suffix.lower() not in outputs.WRITERS or output.is_dir():
            raise UserError(f"--output={output} must be a file ending in .csv or .json.")
        command.output_folder("output", str(output.parent))
    draw = command.output_folder("draw", flags.draw)
    images = batch.find_images(places, skip=draw)
    drawn = batch.picture_paths(images, draw) if draw else {}
    detector = loading.load(flags.model, flags.precision)
    return 1 if batch.detect_files(detector, images, flags.score, output, drawn) else 0


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(__doc__, Flags, _detect, arguments, positional=True)


if __name__ == "__main__":
    sys.exit(main())
