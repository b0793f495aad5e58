"""The run folder's format. Nothing in it is a pickle or code."""

import dataclasses
import json
import os
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from yolo_rs import files
from yolo_rs.boxes import Array
from yolo_rs.config import SHIPPED, Config, as_flagfile, load_config
from yolo_rs.errors import UserError

FORMAT_VERSION = 2
RUN_FILE = "run.json"
EXPORT_FILE = "assets.extra/yolo_rs.json"
LITERT_FILE = "model.tflite"
# The shipped model is a run folder, with its int8 copy in it.
SHIPPED_RUN = Path(__file__).with_name(SHIPPED)
SHIPPED_INT8 = SHIPPED_RUN / "int8.tflite"


@dataclasses.dataclass(frozen=True)
class Imagery:
    """What a model knows of its training images. The defaults are for one that knows nothing."""

    scale: float | None = None  # Input pixels for one image pixel.
    whole_up_to: int = 8192  # Images up to this long are shrunk whole. 0 if all were chips.
    resolution: float | None = None  # Metres of ground in one input pixel.
    large_object: float | None = None  # Input pixels that hold nine in ten of the largest class.
    band_count: int = 0  # How many bands --bands chose from. 0 if it was not used.

    def scale_for(self, place: Any) -> Array:
        """Input pixels for one pixel of an image with this georeference, across and down."""
        if not place:
            return np.full(2, self.scale or 1.0)
        # In degrees, a pixel is narrower on the ground than it is high.
        return place.pixel_size / (self.resolution or place.resolution / (self.scale or 1.0))


@dataclasses.dataclass(frozen=True)
class ModelInfo:
    """All that is needed, beside the weights, to use a model."""

    config: Config
    classes: tuple[str, ...]
    imagery: Imagery = Imagery()

    @property
    def takes_files(self) -> bool:
        """Whether a JPEG or PNG, as it is, holds what the network takes."""
        return not self.config.bands and self.config.stretch == "auto"

    @property
    def served_bands(self) -> int:
        """How many a request's array has. --bands may name one that the scenes called alpha."""
        return max([self.imagery.band_count or 3, *map(int, self.config.bands)])

    def for_export(self) -> "ModelInfo":
        """Without the paths of the machine that trained it, since an export is handed on."""
        paths: dict[str, Any] = dict.fromkeys(("data", "workdir", "init", "pretrained", "aoi"), "")
        config = dataclasses.replace(self.config, config=self.config.name, **paths)
        return dataclasses.replace(self, config=config)

    def as_json(self) -> str:
        stored = {"format_version": FORMAT_VERSION, "classes": self.classes}
        stored |= {"imagery": vars(self.imagery), "settings": vars(self.config)}
        return json.dumps(stored, indent=1) + "\n"

    def write(self, path: Path) -> None:
        files.write_text(path, self.as_json())

    @classmethod
    def read(cls, path: Path) -> "ModelInfo":
        return cls.parse(path.read_bytes(), path)

    @classmethod
    def parse(cls, content: bytes | str, path: files.PathLike) -> "ModelInfo":
        try:
            stored = json.loads(content)
            if stored["format_version"] > FORMAT_VERSION:
                raise UserError(
                    f"{path} has format version {stored['format_version']}, and this yolo_rs reads "
                    f"up to {FORMAT_VERSION}: upgrade yolo_rs."
                )
            if stored["format_version"] == 1:  # It had no chips, and stored no scale.
                stored["settings"]["whole"], stored["imagery"] = True, {}
            name = stored["settings"].pop("config")
            config = dataclasses.replace(load_config(**stored["settings"]), config=name)
            return cls(config, tuple(stored["classes"]), Imagery(**stored["imagery"]))
        except (json.JSONDecodeError, UnicodeDecodeError, KeyError, TypeError) as error:
            raise UserError(f"{path} is damaged ({error}): restore it from a copy.") from None


class Run:
    """The places in a run folder."""

    def __init__(self, folder: files.PathLike) -> None:
        self.folder = Path(folder)
        self.lock_file = self.folder / ".lock"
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

    def has_checkpoint(self) -> bool:
        return any(self.checkpoints.glob("step-*"))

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
    with files.atomically(path) as partial, partial.open("wb") as file:
        file.write(safetensors.numpy.save(arrays, {"state": json.dumps(state)}))
        file.flush()
        os.fsync(file.fileno())  # A machine that loses power must not keep the name alone.


def read_arrays(path: Path) -> tuple[dict[str, Array], Any]:
    try:
        with safetensors.safe_open(path, "np") as stored:
            names = stored.keys()
            return {k: stored.get_tensor(k) for k in names}, json.loads(stored.metadata()["state"])
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged ({error}): restore it from a copy.") from None


def locate(model: files.PathLike | None) -> Path:
    """The path that --model or --init means. A folder named shipped is ./shipped."""
    return SHIPPED_RUN if not model or model == SHIPPED else Path(model).expanduser()


def find_export(folder: Path) -> Path | None:
    """`folder` if it is one exported version, else the newest version in it."""
    versions = [path for path in folder.glob("*") if path.name.isdecimal()]
    candidates = [folder, *sorted(versions, key=lambda path: -int(path.name))]
    return next((path for path in candidates if (path / EXPORT_FILE).is_file()), None)
