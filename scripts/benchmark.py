"""YOLO_RS_DATA=data python scripts/benchmark.py NAME... [--config=rsod_dense] [any flag of train]

Times yolo_rs beside its peers and baselines. Run it on an otherwise idle Linux machine. The sides
take turns, and each figure is a median.
"""

import sys
from typing import Any

from benchmarks import data, everything, inference, scenes, stretch, survey, training
from benchmarks.timing import Flags

from yolo_rs import command
from yolo_rs.config import load_config
from yolo_rs.errors import UserError

BENCHMARKS = {
    act.__name__: act
    for act in (
        *(training.step, training.run, training.pipeline),
        *(inference.inference, inference.served, inference.files, inference.command),
        *(inference.ablations, everything.commands, everything.heavy, everything.calls),
        *(scenes.mosaic, scenes.scales, scenes.scene, scenes.huge, scenes.merge, stretch.stretch),
        *(data.labels, data.scoring, survey.blocks, survey.region),
    )
}


def _benchmark(given: dict[str, Any], names: list[str]) -> None:
    if not names or not BENCHMARKS.keys() >= set(names):
        raise UserError(f"Name benchmarks among {', '.join(BENCHMARKS)}.")
    own = {name: given.pop(name) for name in ("model", "peer") if name in given}
    if {"files", "scene"} & set(names) and "peer" not in own:
        raise UserError("The peers need an environment of their own: give its Python as --peer.")
    flags = Flags(**vars(load_config(**{"config": "rsod_dense"} | given)), **own)
    for name in names:
        print(f"== {name}", flush=True)
        BENCHMARKS[name](flags)


if __name__ == "__main__":
    listed = (
        f"  {name:<11}{str(act.__doc__).splitlines()[0]}\n" for name, act in BENCHMARKS.items()
    )
    sys.exit(command.run(f"{__doc__}\n{''.join(listed)}", Flags, _benchmark, None, positional=True))
