"""python -m yolo_rs.export [--model=DIR] --output=DIR [--format=litert|onnx] [--int8 [--data=PATH]]

Writes a run's best weights as a SavedModel for TF Serving, or for LiteRT or ONNX, in the next free
version folder under --output, and prints that folder.
"""

import dataclasses
import importlib.util
import sys
from collections.abc import Sequence
from typing import Any, Literal

from yolo_rs import command, options
from yolo_rs.errors import UserError
from yolo_rs.options import option


@dataclasses.dataclass(frozen=True)
class Flags(options.Checked):
    model: str = option("", "A run folder. By default, the shipped model.")
    output: str = option("", "The folder that holds the versions: TF Serving's base path.")
    format: Literal["saved_model", "litert", "onnx"] = option("saved_model", "What to write.")
    score: float = option(0.005, "saved_model: drop detections that score no more than this.", 0, 1)
    limit: int = option(2000, "saved_model: hold this many detections for each image.", 1, 100_000)
    whole: bool = option(False, "saved_model: shrink each image whole, however large it is.")
    int8: bool = option(False, "litert: compute in 8 bits, and report the mAP before and after.")
    data: str = option("", "With --int8, the data set. By default, the one the run trained on.")


def _export(given: dict[str, Any], _: list[str]) -> None:
    if given.get("int8"):
        given.setdefault("format", "litert")
    flags = Flags(**given)
    if not (output := command.output_folder("output", flags.output)):
        raise UserError("No folder is named for the export: add --output=FOLDER.")
    if flags.int8 and flags.format != "litert":
        raise UserError("SavedModel and ONNX are float32: use --int8 with --format=litert.")
    if flags.data and not flags.int8:
        raise UserError("--data serves only to calibrate: add --int8, or leave it out.")
    if flags.format != "saved_model" and given.keys() & {"score", "limit", "whole"}:
        raise UserError(
            "LiteRT and ONNX hold only the network: leave out --score, --limit and --whole."
        )
    if flags.format == "onnx" and not all(
        map(importlib.util.find_spec, ("tf2onnx", "onnxruntime"))
    ):
        raise UserError("ONNX needs two more packages: run `pip install tf2onnx onnxruntime`.")

    from yolo_rs import console
    from yolo_rs.inference.loading import find_model
    from yolo_rs.runs import RUN_FILE

    folder, spec = find_model(flags.model)
    if not (folder / RUN_FILE).exists():
        raise UserError(f"{flags.model} is already an export: give its run as --model.")
    if flags.int8:
        from yolo_rs.exporting import int8

        print(int8.export(folder, output, flags.data))
    elif flags.format == "litert":
        from yolo_rs.exporting import litert

        print(litert.export(folder, output))
    elif flags.format == "onnx":
        from yolo_rs.exporting import onnx

        print(onnx.export(folder, output))
    else:
        from yolo_rs.exporting import saved_model, serving

        print(saved_model.export(folder, output, flags.score, flags.limit, flags.whole), flush=True)
        console.say(serving.instructions(output, spec.takes_files))


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(__doc__, Flags, _export, arguments)


if __name__ == "__main__":
    sys.exit(main())
