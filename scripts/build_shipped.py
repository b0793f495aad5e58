"""YOLO_RS_DATA=data python scripts/build_shipped.py [--output=runs/shipped] [any flag of train]

Rebuilds the model in the package. It writes the training data to OUTPUT/data, trains the `shipped`
preset in OUTPUT/run, and goes on briefly with larger crops in OUTPUT/finish. It packs that: its
weights in float16, an int8 copy, and thresholds from the validation images. A step that is done is
skipped, so OUTPUT/run may come from train_jax.py.
"""

import dataclasses
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import shipped_data

from yolo_rs import command, files, runs
from yolo_rs.config import Config, load_config
from yolo_rs.datasets import history, load_dataset
from yolo_rs.evaluation import metrics, partition, scoring
from yolo_rs.exporting import int8
from yolo_rs.inference.loading import load
from yolo_rs.options import option
from yolo_rs.spec import Imagery
from yolo_rs.training.job import train
from yolo_rs.training.job_plan import prepare

# Where nothing is searched, as in a served graph, it expects photographs of about this side.
USUAL_SIDE = 1075
# An overpass nearly fills the preset's crops, so they seldom show the roads beside one.
FINISH: dict[str, Any] = {
    "crop_size": 448,
    "shift": 0.1,
    "zoom": 1.3,
    "learning_rate": 0.0005,
    "steps": 700,
}


@dataclasses.dataclass(frozen=True)
class Flags(Config):
    output: str = option("runs/shipped", "The folder for the data and the run.")


def _thresholds(folder: Path, sources: list[shipped_data.Source]) -> tuple[float, ...]:
    """Those at which the counts come out right, with each data set at the scales found for it."""
    detector, records, found = load(folder), [], []
    for source in (source for source in sources if source.val):
        records += source.scored(detector.classes)
        found += scoring.detect_all(detector, source.val)[0]
    matches = metrics.match(*partition.cut(records, found), len(detector.classes))
    return metrics.counting_thresholds(matches)


def _history(root: Path, sources: list[shipped_data.Source]) -> history.History:
    """Of the original images. Users' own splits are to count, so it holds none out."""
    images = [record for source in sources for record in source.train]
    return history.after(images + load_dataset(root / "trees").splits["train"], [], None)


def pack(source: runs.Run, settings: Config, root: Path) -> None:
    from yolo_rs.exporting import litert
    from yolo_rs.networks.weights import load_network

    sources = [shipped_data.Source(root, name) for name in shipped_data.SIDES]
    # The package is to hold no path of the machine that trained it.
    paths: dict[str, Any] = dict.fromkeys(("data", "workdir", "init", "pretrained", "aoi"), "")
    config = dataclasses.replace(source.config(), config="shipped", overridden={}, **paths)
    halved = {name: array.astype(np.float16) for name, array in source.weights().items()}
    if not all(np.isfinite(array).all() for array in halved.values()):
        raise ValueError("A weight is too large for float16.")
    with tempfile.TemporaryDirectory() as folder:
        run, spec = runs.Run(Path(folder, "run")), source.spec()
        job = prepare(dataclasses.replace(settings, workdir=folder))
        network = load_network(source, halved)
        content = litert.convert(network, spec, int8.samples(job.samples, spec))
        runs.write_arrays(run.best_weights, halved)
        run.litert.write_bytes(content)
        history.write_for_export(_history(root, sources), run.split_file)
        imagery = Imagery(
            scale=spec.image_size / USUAL_SIDE,
            whole_from=USUAL_SIDE // 2,
            whole_up_to=USUAL_SIDE * 3 // 2,
            large_object=spec.imagery.large_object,
            finds_scale=True,
        )
        checksums = {path.name: runs.checksum(path) for path in (run.best_weights, run.litert)}
        longest = tuple(shipped_data.LONGEST_M[name] for name in spec.classes)
        spec = dataclasses.replace(spec, object_sizes=job.spec.object_sizes, longest_m=longest)
        spec = dataclasses.replace(spec, imagery=imagery, checksums=checksums)
        files.write_text(run.info_file, runs.as_json(spec, config))
        spec = dataclasses.replace(spec, thresholds=_thresholds(run.folder, sources))
        files.write_text(run.info_file, runs.as_json(spec, config))
        shutil.rmtree(runs.SHIPPED_RUN, ignore_errors=True)
        shutil.copytree(run.folder, runs.SHIPPED_RUN)


def _main(given: dict[str, Any], _: list[str]) -> None:
    output = Path(given.pop("output", Flags.output))
    root = Path(os.environ.get("YOLO_RS_DATA") or "data")
    if not (output / "data").is_dir():
        with files.atomically(output / "data") as partial:
            shipped_data.write(root, partial)
    data = sorted((output / "data").iterdir())
    for name, settings in (("run", given), ("finish", FINISH | {"init": output / "run"})):
        run = runs.Run(output / name)
        config = load_config("shipped", data=data, workdir=run.folder, **settings)
        if not run.history_file.exists():
            train(config)
    pack(run, config, root)
    print(runs.SHIPPED_RUN)


if __name__ == "__main__":
    sys.exit(command.run(__doc__, Flags, _main, None))
