"""python -m yolo_rs.convert --config=NAME --classes=NAMES --output=DIR [--anchors=...] FILE.weights

Makes a run folder of a trained Darknet YOLOv2, v3, v3-tiny or v4, for `evaluate`, `detect` and
`export`. Copy --anchors and --image_size from its .cfg if they are not the stock ones.
"""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from yolo_rs import command, options
from yolo_rs.config import format_anchors, load_config, parse_anchors
from yolo_rs.errors import UserError
from yolo_rs.options import option


@dataclasses.dataclass(frozen=True)
class Flags(options.Checked):
    config: str = option("", "yolov2, yolov3, yolov3_tiny or yolov4.")
    classes: tuple[str, ...] = option((), "The class names in order, or a .names file.")
    anchors: str = option("", "As the .cfg has them: in pixels, but for YOLOv2 in cells.")
    image_size: int | None = option(None, "The .cfg's width and height.")
    width: float | None = option(None, "If every channel count was scaled, by how much.")
    output: str = option("", "The new run folder.")


def _convert(given: dict[str, Any], sources: list[str]) -> None:
    flags = Flags(**given)
    output = command.output_folder("output", flags.output)
    if len(sources) != 1 or not (flags.config and flags.classes and output):
        raise UserError("Give one .weights file with --config, --classes and --output: see --help.")
    if output.exists() and any(output.iterdir()):
        raise UserError(f"--output={output} is not empty: name a new folder.")
    config = load_config(**{k: v for k, v in given.items() if k not in ("classes", "output")})
    if flags.anchors and config.network == "yolov2":
        pixels = [(32 * width, 32 * height) for width, height in parse_anchors(flags.anchors)]
        config = dataclasses.replace(config, anchors=format_anchors(pixels))

    from yolo_rs.datasets.readers.yolo import read_names

    is_file = flags.classes[0].lower().endswith((".names", ".txt"))
    classes = tuple(read_names(flags.classes[0])) if is_file else flags.classes

    from yolo_rs.networks.darknet import convert

    convert(Path(sources[0]), config, classes, output)
    print(output)


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(__doc__, Flags, _convert, arguments, positional=True)


if __name__ == "__main__":
    sys.exit(main())
