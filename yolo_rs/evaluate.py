"""python -m yolo_rs.evaluate [--model=DIR] --data=PATH [--split=val] [--output=DIR]
python -m yolo_rs.evaluate --detections=FILE --data=PATH [--split=val] [--output=DIR]
python -m yolo_rs.evaluate --model=BEFORE --model=AFTER --data=PATH

Scores a model, or any tool's detections, against a data set's labels. Classes are matched by name.
"""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

from yolo_rs import command
from yolo_rs.config import Format, Precision, Shape, Unlabelled, ViewOptions
from yolo_rs.options import Several, option


@dataclasses.dataclass(frozen=True)
class Flags(ViewOptions):
    model: Several = option(
        "", "A run, an export or a server's address. Given twice, the two are compared."
    )
    detections: str = option("", "A CSV, COCO JSON or map file to score in place of a model.")
    data: Several = option("", "The data set's folder or index file. Repeat it for more.")
    split: str = option("val", "One of the run's or the data set's splits, or all.")
    output: str = option("", "A folder for metrics.json, the report and its plots.")
    score: float | None = option(
        None, "Where precision, recall and counts are measured. By default, the model's own.", 0, 1
    )
    iou: float = option(0.5, "The least IoU of a hit, for all but mAP50, mAP75 and COCO's.", 0.1, 1)
    rename: tuple[str, ...] = option((), "Renames and merges classes, of labels and detections.")
    shape: Shape = option("auto", "What is scored. `auto` is what labels and detections both tell.")
    radius: str = option("", "How near a point must be to count: 6m, or 10 for pixels.")
    classes: tuple[str, ...] = option((), "Keep only these classes and the images that hold them.")
    format: Format = option("auto", "The layout of the labels.")
    unlabelled: Unlabelled = option(
        "auto", "What an image without labels is. `auto` is background where the layout says so."
    )
    label_field: str = option("", "The field of vector labels that names the class.")
    aoi: str = option("", "A vector file. Only the ground inside its polygons is scored.")
    precision: Precision = option("auto", "What a run computes in. float32 matches its export.")


def _evaluate(given: dict[str, Any], _: list[str]) -> None:
    flags = Flags(**given)
    command.output_folder("output", flags.output)

    from yolo_rs import console
    from yolo_rs.evaluation import report, scoring

    for table in report.tables(scoring.evaluate(**dataclasses.asdict(flags))):
        console.show(table)
    if flags.output:
        console.say(f"Report: {flags.output}/report.html")


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(__doc__, Flags, _evaluate, arguments)


if __name__ == "__main__":
    sys.exit(main())
