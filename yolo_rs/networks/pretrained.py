"""Finds a backbone's pretrained weights, on the Hugging Face hub or in a folder."""

import re
from pathlib import Path

from yolo_rs.errors import UserError

FILE = "model.safetensors"


def find(name: str) -> Path:
    """The file that --pretrained means: a path, or OWNER/NAME[@REVISION] on the hub.

    The hub is asked only if its cache lacks the file.
    """
    path = Path(name).expanduser()
    if path.exists():
        if not (path := path / FILE if path.is_dir() else path).is_file():
            raise UserError(f"--pretrained={name} holds no {FILE}: put that file there.")
        return path
    if not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*(@[\w.-]+)?", name):
        raise UserError(f"--pretrained={name} is neither a folder nor a hub name: correct it.")
    import huggingface_hub  # A machine that is given the file need not have it.

    name, _, revision = name.partition("@")
    revision = revision or "main"
    if isinstance(
        cached := huggingface_hub.try_to_load_from_cache(name, FILE, revision=revision), str
    ):
        return Path(cached)
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        return Path(huggingface_hub.hf_hub_download(name, FILE, revision=revision))
    except Exception as error:  # The hub's client raises those of whichever HTTP library it uses.
        raise UserError(
            f"The weights {name} could not be fetched ({type(error).__name__}): put "
            f"https://huggingface.co/{name}/resolve/{revision}/{FILE} in a folder, and give that "
            "folder as --pretrained."
        ) from None
