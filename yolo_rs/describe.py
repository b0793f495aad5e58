"""python -m yolo_rs.describe [--config=NAME] [--num_classes=N] [any setting]

Prints a preset's layers, parameters and GFLOP. Without --config, lists the presets.
"""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

from yolo_rs import command
from yolo_rs.config import Config, load_config, presets
from yolo_rs.errors import UserError
from yolo_rs.options import option


@dataclasses.dataclass(frozen=True)
class Flags(Config):
    num_classes: int | None = option(None, "By default, that of the preset's data set.", 1, 10_000)


def _describe(given: dict[str, Any], _: list[str]) -> None:
    from yolo_rs import console

    if not given:
        console.show(console.Table("Presets", ["Name", "What it is"], [*presets().items()], 2))
        return

    from yolo_rs.datasets.catalog import KNOWN

    num_classes = Flags(num_classes=given.pop("num_classes", None)).num_classes
    config = load_config(**given)
    known = KNOWN[config.dataset].classes if config.dataset in KNOWN else None
    if not (num_classes := num_classes or len(config.classes) or known):
        raise UserError(f"{config.name} names no known data set: add --num_classes=N.")

    from yolo_rs.networks import build

    model = build.build_network(config, num_classes)
    title = f"{config.name} with {num_classes} classes at {config.image_size} px"
    header = ["Layer", "Kind", "Size", "Output", "Parameters"]
    console.show(console.Table(title, header, build.layer_rows(model), 3))
    print(f"Parameters: {model.count_params():,}\nGFLOP: {build.gflop(model):.1f}")


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(__doc__, Flags, _describe, arguments)


if __name__ == "__main__":
    sys.exit(main())
