"""The run folder's format. Nothing in it is a pickle or code."""

import contextlib
import dataclasses
import json
import os
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from yolo_rs import files, receipts
from yolo_rs.config import SHIPPED, Config, as_flagfile, load_config
from yolo_rs.errors import UserError
from yolo_rs.geometry import Array
from yolo_rs.spec import Imagery, ModelSpec

FORMAT_VERSION = 3
RUN_FILE = "run.json"
EXPORT_FILE = "assets.extra/yolo_rs.json"
LITERT_FILE, ONNX_FILE = "model.tflite", "model.onnx"
SPLIT_FILE, EXPORT_SPLIT_FILE = "split.json", "assets.extra/split.json"
# The shipped model is a run folder, whose LiteRT model is in int8.
SHIPPED_RUN = Path(__file__).with_name(SHIPPED)


def as_json(spec: ModelSpec, config: Config | None = None) -> str:
    """A run also stores its settings. An export does not, so that a new flag is nothing to it."""
    settings = {"settings": vars(config)} if config else {}
    return files.as_json({"format_version": FORMAT_VERSION} | spec.as_dict() | settings)


def _config_in(stored: dict[str, Any]) -> Config:
    settings = {"shape": "upright"} | stored["settings"]  # Up to version 2 it was the only one.
    settings |= {"whole": True} if stored["format_version"] == 1 else {}  # It had no chips.
    name, overridden = settings.pop("config"), settings.pop("overridden", {})
    return dataclasses.replace(load_config(**settings), config=name, overridden=overridden)


def _spec_from_settings(stored: dict[str, Any]) -> ModelSpec:
    """Format versions 1 and 2 describe a model only by its flags. Version 1 has no scale."""
    config, imagery = _config_in(stored), Imagery(**stored.get("imagery", {}))
    if imagery.scale and imagery.whole_up_to and not config.whole:
        imagery = dataclasses.replace(
            imagery, whole_from=round(config.image_size / imagery.scale / 1.5)
        )
    return ModelSpec.from_dict(config.model_spec(stored["classes"], imagery).as_dict())


@contextlib.contextmanager
def _parsed(content: bytes | str, path: files.PathLike) -> Iterator[dict[str, Any]]:
    try:
        stored = json.loads(content)
        if stored["format_version"] > FORMAT_VERSION:
            raise UserError(
                f"{path} has format version {stored['format_version']}, and this yolo_rs reads "
                f"up to {FORMAT_VERSION}: upgrade yolo_rs."
            )
        yield stored
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise damaged(path, error) from None


def parse_spec(content: bytes | str, path: files.PathLike) -> ModelSpec:
    with _parsed(content, path) as stored:
        return (ModelSpec.from_dict if stored["format_version"] > 2 else _spec_from_settings)(
            stored
        )


def verified(spec: ModelSpec, path: Path) -> Path:
    """The path of one of a model's files, once it is known to be as it was written."""
    if path.name in spec.checksums and checksum(path) != spec.checksums[path.name]:
        raise damaged(path, "its checksum is wrong")
    return path


class Run:
    """The paths in a run folder."""

    def __init__(self, folder: files.PathLike) -> None:
        self.folder = Path(folder)
        self.lock_file = self.folder / ".lock"
        self.info_file = self.folder / RUN_FILE
        self.settings_file = self.folder / "settings.flags"
        self.split_file = self.folder / SPLIT_FILE
        self.best_weights = self.folder / "best.safetensors"
        self.final_weights = self.folder / "final.safetensors"
        self.litert = self.folder / LITERT_FILE
        self.checkpoints = self.folder / "checkpoints"
        self.events = self.folder / "tensorboard"
        self.history_file = self.folder / "history.json"
        self.report = self.folder / "report"
        self.export = self.folder / "export"
        self.detections_file = self.folder / "detections.csv"
        self.demo_scenes = self.folder / "scenes"
        self.demo_coast = self.folder / "coast"

    def own_names(self) -> set[str]:
        """The files and folders that training writes here."""
        paths = {path for path in vars(self).values() if path != self.folder}
        is_demo = (self.demo_scenes / "images/train/train000.jpg").exists()
        return {
            path.name
            for path in paths
            if is_demo or path not in (self.demo_scenes, self.demo_coast)
        }

    def create(self, spec: ModelSpec, config: Config) -> None:
        files.write_text(self.info_file, as_json(spec, config))
        if not receipts.obstacle(self.settings_file):  # Someone may have made it their preset.
            receipts.write_text(self.settings_file, as_flagfile(config))

    def has_checkpoint(self) -> bool:
        return any(self.checkpoints.glob("step-*"))

    def has_work(self) -> bool:
        return self.best_weights.exists() or self.has_checkpoint()

    def spec(self) -> ModelSpec:
        if not self.info_file.is_file():
            raise UserError(f"{self.folder} holds no {RUN_FILE}: name a folder that `train` wrote.")
        return parse_spec(self.info_file.read_bytes(), self.info_file)

    def config(self) -> Config:
        """The settings that it was trained with."""
        with _parsed(self.info_file.read_bytes(), self.info_file) as stored:
            return _config_in(stored)

    def weights(self) -> dict[str, Array]:
        if not self.best_weights.is_file():
            raise UserError(f"{self.folder} has no weights yet: let it train to its first score.")
        return read_arrays(verified(self.spec(), self.best_weights))[0]


def is_run(folder: files.PathLike) -> bool:
    """Other programs write a run.json too."""
    path = Path(folder, RUN_FILE)
    try:
        with path.open("rb") as file:
            return b'"format_version"' in (start := file.read(2**16)) and b'"classes"' in start
    except OSError:
        return False


def damaged(path: files.PathLike, cause: object) -> UserError:
    return UserError(f"{path} is damaged ({cause}): restore it from a copy.")


def checksum(path: Path) -> int:
    return zlib.crc32(path.read_bytes())


def _checksum_of(arrays: dict[str, Array]) -> str:
    crc = 0
    for name in sorted(arrays):
        crc = zlib.crc32(arrays[name].tobytes(), crc)
    return str(crc)


def write_arrays(path: Path, arrays: dict[str, Array], state: Any = None) -> None:
    """Stores named arrays, and any JSON value with them."""
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    metadata = {"state": json.dumps(state), "crc32": _checksum_of(arrays)}
    with files.atomically(path) as partial, partial.open("wb") as file:
        file.write(safetensors.numpy.save(arrays, metadata))
        file.flush()
        os.fsync(file.fileno())  # A machine that loses power must not keep the name alone.


def read_arrays(path: Path) -> tuple[dict[str, Array], Any]:
    try:
        with safetensors.safe_open(path, "np") as stored:
            names = stored.keys()
            arrays, metadata = {k: stored.get_tensor(k) for k in names}, stored.metadata()
            state = json.loads(metadata["state"])
    except (safetensors.SafetensorError, ValueError, KeyError, TypeError) as error:
        raise damaged(path, error) from None
    if "crc32" in metadata:
        if metadata["crc32"] != _checksum_of(arrays):
            raise damaged(path, "its checksum is wrong")
    else:  # Format versions 1 and 2 have none, but training never leaves such a kernel.
        for name, array in arrays.items():
            if name.endswith("/kernel") and not (array.any() and np.isfinite(array).all()):
                raise damaged(path, f"{name} is all zeros, or not finite")
    return arrays, state


def locate(model: files.PathLike | None) -> Path:
    """The path that --model or --init means. A folder named shipped is ./shipped."""
    return SHIPPED_RUN if not model or model == SHIPPED else Path(model).expanduser()


def find_export(folder: Path) -> Path | None:
    """`folder` if it is one exported version, else the newest version in it."""
    versions = [path for path in folder.glob("*") if path.name.isdecimal()]
    candidates = [folder, *sorted(versions, key=lambda path: -int(path.name))]
    return next((path for path in candidates if (path / EXPORT_FILE).is_file()), None)
