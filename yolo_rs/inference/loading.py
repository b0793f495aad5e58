"""Opens a run or an export as a `Detector`."""

import typing
from pathlib import Path

from yolo_rs import runs
from yolo_rs.config import Precision
from yolo_rs.errors import UserError
from yolo_rs.files import PathLike
from yolo_rs.inference.detector import Detector


def find_model(model: PathLike | None) -> tuple[Path, runs.ModelInfo]:
    """The run folder or exported version that `model` means, and what it holds."""
    if not model:
        raise UserError("No model is named: give --model=FOLDER, a run or an export.")
    folder = Path(model).expanduser()
    if (folder / runs.RUN_FILE).is_file():
        return folder, runs.Run(folder).info()
    if version := runs.find_export(folder):
        return version, runs.ModelInfo.read(version / runs.EXPORT_FILE)
    if folder.suffix == ".weights":
        raise UserError(
            f"{folder} is a Darknet file: `python -m yolo_rs.convert` makes a run of it."
        )
    problem = "is neither a run nor an export" if folder.exists() else "does not exist"
    raise UserError(f"The model {folder} {problem}: name a folder that `train` or `export` wrote.")


def load(model: PathLike | None = None, precision: Precision = "auto") -> Detector:
    """A detector for a run folder or an export. An export always computes in float32."""
    if precision not in typing.get_args(Precision):
        raise UserError(f"The precision must be one of {', '.join(typing.get_args(Precision))}.")
    folder, info = find_model(model)
    if not (folder / runs.RUN_FILE).is_file():
        from yolo_rs.inference.runners.saved_model import SavedModelRunner

        return Detector(SavedModelRunner(folder), info)
    from yolo_rs.inference.runners.network import NetworkRunner
    from yolo_rs.networks.weights import load_network

    network = load_network(runs.Run(folder))
    return Detector(NetworkRunner.folded(network, info.config, precision), info)
