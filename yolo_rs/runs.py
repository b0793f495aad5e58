"""The run folder's format. Nothing in it is a pickle or code."""

import dataclasses
import json
import os
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import safetensors
import safetensors.numpy

from yolo_rs import files, receipts
from yolo_rs.boxes import Array
from yolo_rs.config import SHIPPED, Config, as_flagfile, load_config
from yolo_rs.errors import UserError

FORMAT_VERSION = 3
RUN_FILE = "run.json"
EXPORT_FILE = "assets.extra/yolo_rs.json"
LITERT_FILE = "model.tflite"
SPLIT_FILE, EXPORT_SPLIT_FILE = "split.json", "assets.extra/split.json"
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
    whole_from: int = 0  # Shorter images are not enlarged to the input, but shown at `scale`.

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if (value is not None or field.default is not None) and not 0 <= value < np.inf:
                raise ValueError(f"{field.name} is {value}")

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
    # The CRC-32 of files in the model's folder. A run's weights hold their own.
    checksums: dict[str, int] = dataclasses.field(default_factory=dict)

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
        stored |= {"checksums": self.checksums}
        return json.dumps(stored, indent=1) + "\n"

    def write(self, path: Path) -> None:
        files.write_text(path, self.as_json())

    @classmethod
    def read(cls, path: Path) -> "ModelInfo":
        return cls.parse(path.read_bytes(), path)

    def verified(self, folder: Path, name: str) -> Path:
        """The path of one of the model's files, once it is known to be as it was written."""
        path = folder / name
        if name in self.checksums and checksum(path) != self.checksums[name]:
            raise damaged(path, "its checksum is wrong")
        return path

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
            settings, imagery = stored["settings"], stored["imagery"]
            if stored["format_version"] == 2 and imagery["whole_up_to"] and not settings["whole"]:
                usual = settings["image_size"] / (imagery["scale"] or np.inf)
                imagery["whole_from"] = round(usual / 1.5)
            if not all(isinstance(name, str) for name in stored["classes"] or [None]):
                raise TypeError("`classes` is no list of names")
            name = stored["settings"].pop("config")
            config = dataclasses.replace(load_config(**stored["settings"]), config=name)
            checksums = dict(stored.get("checksums", {}))
            return cls(config, tuple(stored["classes"]), Imagery(**imagery), checksums)
        except UserError:
            raise
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise damaged(path, error) from None


class Run:
    """The places in a run folder."""

    def __init__(self, folder: files.PathLike) -> None:
        self.folder = Path(folder)
        self.lock_file = self.folder / ".lock"
        self.info_file = self.folder / RUN_FILE
        self.settings_file = self.folder / "settings.flags"
        self.split_file = self.folder / SPLIT_FILE
        self.best_weights = self.folder / "best.safetensors"
        self.final_weights = self.folder / "final.safetensors"
        self.checkpoints = self.folder / "checkpoints"
        self.events = self.folder / "tensorboard"
        self.history_file = self.folder / "history.json"
        self.report = self.folder / "report"
        self.export = self.folder / "export"
        self.detections_file = self.folder / "detections.csv"
        self.demo_scenes = self.folder / "scenes"

    def own_names(self) -> set[str]:
        """The files and folders that training writes here."""
        paths = {path for path in vars(self).values() if path != self.folder}
        is_demo = (self.demo_scenes / "images/train/train000.jpg").exists()
        return {path.name for path in paths if is_demo or path != self.demo_scenes}

    def create(self, info: ModelInfo) -> None:
        info.write(self.info_file)
        if not receipts.obstacle(self.settings_file):  # Someone may have made it their preset.
            receipts.write_text(self.settings_file, as_flagfile(info.config))

    def has_checkpoint(self) -> bool:
        return any(self.checkpoints.glob("step-*"))

    def has_work(self) -> bool:
        return self.best_weights.exists() or self.has_checkpoint()

    def info(self) -> ModelInfo:
        if not self.info_file.is_file():
            raise UserError(f"{self.folder} holds no {RUN_FILE}: name a folder that `train` wrote.")
        return ModelInfo.read(self.info_file)

    def weights(self) -> dict[str, Array]:
        if not self.best_weights.is_file():
            raise UserError(f"{self.folder} has no weights yet: let it train to its first score.")
        return read_arrays(self.info().verified(self.folder, self.best_weights.name))[0]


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
