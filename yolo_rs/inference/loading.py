"""Opens a run, an export, a server or the shipped model as a `Detector`."""

import threading
import typing
from pathlib import Path

from yolo_rs import runs
from yolo_rs.config import Precision, ViewOptions
from yolo_rs.errors import UserError
from yolo_rs.files import PathLike
from yolo_rs.inference.detector import Detector
from yolo_rs.inference.runners import Runner, Shapes
from yolo_rs.spec import ModelSpec

# Keras keeps the precision of new layers in a global, and names them from a global count.
_building = threading.Lock()


def is_server(model: PathLike | None) -> bool:
    return isinstance(model, str) and model.lower().startswith(("http://", "https://"))


def find_model(model: PathLike | None) -> tuple[Path, ModelSpec]:
    """The run folder or exported version that `model` means, and what it holds."""
    folder = runs.locate(model)
    if folder.name in (runs.LITERT_FILE, "saved_model.pb") and folder.is_file():
        folder = folder.parent
    if (folder / runs.RUN_FILE).is_file():
        return folder, runs.Run(folder).spec()
    if version := runs.find_export(folder):
        return version, runs.parse_spec(
            (version / runs.EXPORT_FILE).read_bytes(), version / runs.EXPORT_FILE
        )
    if folder.suffix == ".weights":
        raise UserError(
            f"{folder} is a Darknet file: `python -m yolo_rs.convert` makes a run of it."
        )
    problem = "is neither a run nor an export" if folder.exists() else "does not exist"
    raise UserError(f"The model {model} {problem}: name a folder that `train` or `export` wrote.")


def _require_shapes(shapes: Shapes | None, spec: ModelSpec, folder: Path) -> None:
    described = Shapes(spec.image_size, spec.channels, len(spec.classes))
    for name, real, said in zip(Shapes._fields, shapes or described, described, strict=True):
        if real != said:
            cause = f"its network's {name} is {real}, and its description says {said}"
            raise runs.damaged(folder, cause)


def _litert_file(folder: Path, precision: Precision) -> Path | None:
    """The LiteRT model that is to be run, if there is one."""
    path = folder / runs.LITERT_FILE
    wanted = precision == "auto" or not (folder / runs.RUN_FILE).is_file()
    return path if wanted and path.is_file() else None


def model_files(model: PathLike | None, precision: Precision) -> dict[str, Path]:
    """All that `load` needs of a model, by the names that it would have in a folder of its own."""
    if is_server(model):
        return {}
    folder = find_model(model)[0]
    run, litert = runs.Run(folder), _litert_file(folder, precision)
    if not run.info_file.is_file():
        return {
            p.relative_to(folder).as_posix(): p for p in sorted(folder.rglob("*")) if p.is_file()
        }
    weights = {runs.LITERT_FILE: litert} if litert else {run.best_weights.name: run.best_weights}
    return {runs.RUN_FILE: run.info_file} | weights


def _runner(folder: Path, spec: ModelSpec, precision: Precision) -> Runner:
    if litert := _litert_file(folder, precision):
        from yolo_rs.inference.runners.litert import LiteRTRunner

        try:
            runner = LiteRTRunner(runs.verified(spec, litert).read_bytes(), spec.nms_iou)
        except UserError:
            raise
        except (ValueError, RuntimeError) as error:
            raise UserError(f"{litert} does not load ({error}): export it again.") from None
        _require_shapes(runner.shapes, spec, folder)
        return runner
    if (folder / runs.ONNX_FILE).is_file():
        raise UserError(f"{folder} is an ONNX export, for other programs: give its run as --model.")
    with _building:
        if not (folder / runs.RUN_FILE).is_file():
            from yolo_rs.inference.runners.saved_model import SavedModelRunner

            saved = SavedModelRunner(runs.verified(spec, folder / "saved_model.pb").parent)
            _require_shapes(saved.shapes, spec, folder)
            return saved
        from yolo_rs.inference.runners.network import NetworkRunner
        from yolo_rs.networks.weights import load_network

        return NetworkRunner.folded(load_network(runs.Run(folder)), spec, precision)


def load(
    model: PathLike | None = None, precision: Precision = "auto", viewing: ViewOptions | None = None
) -> Detector:
    """`precision` acts on runs. An export computes as it was exported."""
    if precision not in typing.get_args(Precision):
        raise UserError(f"The precision must be one of {', '.join(typing.get_args(Precision))}.")
    if is_server(model):
        from yolo_rs.inference.runners.rest import RestRunner

        runner = RestRunner(str(model))
        return Detector(runner, runner.spec, viewing)
    folder, spec = find_model(model)
    return Detector(_runner(folder, spec, precision), spec, viewing)
