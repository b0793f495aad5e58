"""ImageNet weights for the ResNets: timm's safetensors, from the Hugging Face hub or a folder."""

import re
from pathlib import Path

import huggingface_hub
import numpy as np
import safetensors.numpy

from yolo_rs.boxes import Array
from yolo_rs.config import Config
from yolo_rs.errors import UserError

FILE = "model.safetensors"
_EPSILON = 1e-5


def find(config: Config) -> Path:
    """The file that --pretrained means. The hub is asked only if its cache lacks the file."""
    name = config.pretrained or f"timm/{config.network}.a1_in1k"
    path = Path(name).expanduser()
    if path.exists():
        if not (path := path / FILE if path.is_dir() else path).is_file():
            raise UserError(f"--pretrained={name} holds no {FILE}: put that file there.")
        return path
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", name):
        raise UserError(f"--pretrained={name} is neither a folder nor a hub name: correct it.")
    if isinstance(cached := huggingface_hub.try_to_load_from_cache(name, FILE), str):
        return Path(cached)
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        return Path(huggingface_hub.hf_hub_download(name, FILE))
    except Exception as error:  # The hub's client raises those of whichever HTTP library it uses.
        raise UserError(
            f"The weights {name} could not be fetched ({type(error).__name__}): put "
            f"https://huggingface.co/{name}/resolve/main/{FILE} in a folder, and give that folder "
            "as --pretrained."
        ) from None


def read_weights(path: Path) -> dict[str, Array]:
    """A timm ResNet's convolutions under our names, each with its batch norm folded in."""
    arrays: dict[str, Array] = {}
    try:
        stored = safetensors.numpy.load_file(path)
        for key, kernel in stored.items():
            if kernel.ndim == 4:
                name = key.removesuffix(".weight")
                norm = name.replace("conv", "bn").replace("downsample.0", "downsample.1")
                gain = stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + _EPSILON)
                bias = stored[f"{norm}.bias"] - stored[f"{norm}.running_mean"] * gain
                name = name.replace(".", "_")
                arrays |= {
                    f"{name}/kernel": kernel.transpose(2, 3, 1, 0) * gain,
                    f"{name}/bias": bias,
                }
    except (safetensors.SafetensorError, KeyError) as error:
        raise UserError(f"{path} is not a timm ResNet ({error}): fetch it again.") from None
    return arrays
