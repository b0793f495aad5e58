"""python -m yolo_rs.anchors --data=PATH [--k=12] [--output=DIR]

Clusters the training boxes by k-means on 1 - IoU, and prints a line to paste into a preset.
"""

import dataclasses
import sys
from collections.abc import Sequence
from typing import Any

from yolo_rs import command
from yolo_rs.config import DataConfig, format_anchors, load_config
from yolo_rs.options import option


@dataclasses.dataclass(frozen=True)
class Flags(DataConfig):
    k: int | None = option(None, "How many anchors. By default the preset's number, or 12.", 1, 64)
    output: str = option("", "A folder for anchors.json and the plot of average IoU against k.")


def _anchors(given: dict[str, Any], _arguments: list[str]) -> None:
    flags = Flags(**given)
    output = command.output_folder("output", flags.output)
    if not flags.config:  # Anchors that are copied into a paper's preset are for upright boxes.
        given.setdefault("shape", "upright")
    config = load_config(**{k: v for k, v in given.items() if k not in ("k", "output")})
    k = flags.k or (len(config.head.anchors) if flags.config else 12)

    from yolo_rs import console
    from yolo_rs.datasets import auto_settings, kmeans, load_dataset, splits

    dataset = load_dataset(config)
    split = splits.choose_if_possible(dataset, config)
    config, _, samples = auto_settings.plan(config, split.train if split else dataset.records)
    sizes = kmeans.target_sizes(samples, config.image_size)
    as_trained = flags.config and not flags.k
    anchors = (
        auto_settings.anchors(config, sizes)
        if as_trained
        else kmeans.cluster(sizes, k, config.seed)
    )
    fit = kmeans.average_iou(anchors, sizes)
    console.say(f"{len(sizes):,} training boxes at {config.image_size} px: average IoU {fit:.3f}.")
    print(f"--anchors={format_anchors(anchors)}")
    if output:
        from yolo_rs.evaluation.data_report import write_anchors

        averages = {
            n: fit
            if n == k
            else kmeans.average_iou(kmeans.cluster(sizes, n, config.seed, 1), sizes)
            for n in sorted({*range(1, 16), k})
        }
        write_anchors(output, sizes, anchors, averages)
        console.say(f"Report: {output / 'report.html'}")


def main(arguments: Sequence[str] | None = None) -> int:
    return command.run(__doc__, Flags, _anchors, arguments)


if __name__ == "__main__":
    sys.exit(main())
