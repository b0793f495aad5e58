"""python -m yolo_rs.check --data=PATH [--output=DIR]

Reads a data set as training would, and reports what is in it and what had to be repaired.
"""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

from yolo_rs import command
from yolo_rs.config import DataConfig, load_config
from yolo_rs.options import option


@dataclasses.dataclass(frozen=True)
class Flags(DataConfig):
    output: str = option("", "A folder for summary.json, the report and its plots.")


def _check(given: dict[str, Any], _: list[str]) -> None:
    output = command.output_folder("output", given.pop("output", ""))
    config = load_config(**given)

    from yolo_rs import console
    from yolo_rs.datasets import auto_settings, load_dataset, splits, summary

    dataset = load_dataset(config)
    split = splits.choose_if_possible(dataset, config)
    plan = auto_settings.plan(config, split.train if split else dataset.records)
    found = summary.summarise(dataset, split, plan)
    print("\n".join(summary.sentences(found, examples=5)), end="\n\n")
    console.show(summary.table(found))
    if output:
        from yolo_rs.evaluation.data_report import write_check

        write_check(output, dataset, plan, found)
        console.say(f"Report: {output / 'report.html'}")
    elif any(len(note["files"]) > 5 for note in found["notes"].values()):
        console.say("--output=FOLDER lists every file, with plots and samples.")


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(__doc__, Flags, _check, arguments)


if __name__ == "__main__":
    sys.exit(main())
