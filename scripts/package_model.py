"""python scripts/package_model.py RUN

Makes a finished run of the `shipped` preset the model in the package: its best weights in float16,
and an int8 copy of those that is calibrated on the run's training images.
"""

import dataclasses
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

from yolo_rs import files, runs
from yolo_rs.datasets import history
from yolo_rs.exporting import int8


def package(source: runs.Run) -> None:
    with tempfile.TemporaryDirectory() as folder:
        run = runs.Run(Path(folder, "run"))
        # The package is to hold no path of the machine that trained it.
        paths: dict[str, Any] = dict.fromkeys(("data", "workdir", "init", "pretrained", "aoi"), "")
        config = dataclasses.replace(source.config(), config=source.config().name, **paths)
        files.write_text(run.info_file, runs.as_json(source.spec(), config))
        halved = {name: array.astype(np.float16) for name, array in source.weights().items()}
        if not all(np.isfinite(array).all() for array in halved.values()):
            raise ValueError("A weight is too large for float16.")
        runs.write_arrays(run.best_weights, halved)
        version = int8.export(run.folder, Path(folder, "int8"), source.config().data)
        if trained := history.read(source.split_file):
            # Users' own splits are to count, so it has no validation images of its own.
            trained = trained._replace(held_out=history.NONE.held_out)
            history.write_for_export(trained, run.split_file)
        checksums = {run.best_weights.name: runs.checksum(run.best_weights)}
        checksums[runs.SHIPPED_INT8.name] = runs.checksum(version / runs.LITERT_FILE)
        spec = dataclasses.replace(run.spec(), checksums=checksums)
        files.write_text(run.info_file, runs.as_json(spec, config))
        shutil.rmtree(runs.SHIPPED_RUN, ignore_errors=True)
        shutil.copytree(run.folder, runs.SHIPPED_RUN)
        shutil.copy(version / runs.LITERT_FILE, runs.SHIPPED_INT8)


if __name__ == "__main__":
    package(runs.Run(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
