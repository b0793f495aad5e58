"""The run folder's format. Nothing in it is a pickle or code."""

import dataclasses
import json
from pathlib import Path
from typing import Any

import safetensors
import safetensors.numpy

from yolo_rs import files
from yolo_rs.boxes import Array
from yolo_rs.config import Config, as_flagfile, load_config
from yolo_rs.errors import UserError

FORMAT_VERSION = 1
RUN_FILE = "run.json"
EXPORT_FILE = "assets.extra/yolo_rs.json"


@dataclasses.dataclass(frozen=True)
class ModelInfo:
    """All that is needed, beside the weights, to use a model."""

    config: Config
    classes: tuple[str, ...]

    def write(self, path: Path) -> None:
        settings = dataclasses.asdict(self.config)
        files.write_json(
            path, {"format_version": FORMAT_VERSION, "classes": self.classes, "settings": settings}
        )

    @classmethod
    def read(cls, path: Path) -> "ModelInfo":
        try:
            stored = json.loads(path.read_bytes())
            if stored["format_version"] > FORMAT_VERSION:
                raise UserError(
                    f"{path} has format version {stored['format_version']}, and this yolo_rs reads "
                    f"up to {FORMAT_VERSION}: upgrade yolo_rs."
                )
            name = stored["settings"].pop("config")
            config = dataclasses.replace(load_config(**stored["settings"]), config=name)
            return cls(config, tuple(stored["classes"]))
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged ({error}): restore it from a copy.") from None


class Run:
    """The places in a run folder."""

    def __init__(self, folder: files.PathLike) -> None:
        self.folder = Path(folder)
        self.info_file = self.folder / RUN_FILE
        self.settings_file = self.folder / "settings.flags"
        self.split_file = self.folder / "split.json"
        self.best_weights = self.folder / "best.safetensors"
        self.final_weights = self.folder / "final.safetensors"
        self.checkpoints = self.folder / "checkpoints"
        self.events = self.folder / "tensorboard"
        self.history_file = self.folder / "history.json"
        self.report = self.folder / "report"
        self.export = self.folder / "export"

    def create(self, info: ModelInfo) -> None:
        info.write(self.info_file)
        files.write_text(self.settings_file, as_flagfile(info.config))

    def info(self) -> ModelInfo:
        if not self.info_file.is_file():
            raise UserError(f"{self.folder} holds no {RUN_FILE}: name a folder that `train` wrote.")
        return ModelInfo.read(self.info_file)

    def weights(self) -> dict[str, Array]:
        if not self.best_weights.is_file():
            raise UserError(f"{self.folder} has no weights yet: let it train to its first score.")
        return read_arrays(self.best_weights)[0]


def write_arrays(path: Path, arrays: dict[str, Array], state: Any = None) -> None:
    """Stores named arrays, and any JSON value with them."""
    with files.atomically(path) as partial:
        partial.write_bytes(safetensors.numpy.save(arrays, {"state": json.dumps(state)}))


def read_arrays(path: Path) -> tuple[dict[str, Array], Any]:
    try:
        with safetensors.safe_open(path, "np") as stored:
            names = stored.keys()
            return {k: stored.get_tensor(k) for k in names}, json.loads(stored.metadata()["state"])
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged ({error}): restore it from a copy.") from None


def find_export(folder: Path) -> Path | None:
    """`folder` if it is one exported version, else the newest version in it."""
    versions = [path for path in folder.glob("*") if path.name.isdecimal()]
    candidates = [folder, *sorted(versions, key=lambda path: -int(path.name))]
    return next((path for path in candidates if (path / EXPORT_FILE).is_file()), None)
