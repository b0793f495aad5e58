"""python -m yolo_rs.export --model=DIR --output=DIR

Writes a run's best weights as a SavedModel for TF Serving, in the next free version folder under
--output, and prints that folder.
"""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any, Literal

from yolo_rs import command, options
from yolo_rs.errors import UserError
from yolo_rs.options import option


@dataclasses.dataclass(frozen=True)
class Flags(options.Checked):
    model: str = option("", "A run folder.")
    output: str = option("", "The folder that holds the versions: TF Serving's base path.")
    format: Literal["saved_model"] = option("saved_model", "What to write.")
    score: float = option(0.005, "The export drops detections that score no more than this.", 0, 1)
    limit: int = option(2000, "The export holds this many detections for each image.", 1, 100_000)


def _export(given: dict[str, Any], _: list[str]) -> None:
    flags = Flags(**given)
    if not command.output_folder("output", flags.output):
        raise UserError("No folder is named for the export: add --output=FOLDER.")

    from yolo_rs.inference.loading import find_model
    from yolo_rs.runs import RUN_FILE

    folder = find_model(flags.model)[0]
    if not (folder / RUN_FILE).exists():
        raise UserError(f"{flags.model} is already an export: give its run as --model.")

    from yolo_rs.exporting.saved_model import export

    print(export(folder, flags.output, flags.score, flags.limit))


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(__doc__, Flags, _export, arguments)


if __name__ == "__main__":
    sys.exit(main())
