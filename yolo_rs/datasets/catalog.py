"""The data sets that presets name: how many classes they have, and where to get them."""

import os
from pathlib import Path
from typing import NamedTuple

from yolo_rs.config import DataConfig
from yolo_rs.datasets import demo
from yolo_rs.errors import UserError
from yolo_rs.runs import Run


class Known(NamedTuple):
    classes: int
    source: str


KNOWN = {
    "demo": Known(len(demo.CLASSES), "drawn by yolo_rs"),
    "rsod": Known(4, "https://github.com/RSIA-LIESMARS-WHU/RSOD-Dataset-"),
    "ucas_aod": Known(2, "its makers (Zhu et al. 2015, UCAS-AOD)"),
    "nwpu": Known(10, "https://gcheng-nwpu.github.io/ (NWPU VHR-10)"),
    "dior": Known(20, "https://gcheng-nwpu.github.io/ (DIOR)"),
}


def locate(config: DataConfig) -> Path:
    """The data set that the settings mean. The demo's is drawn if it is not there yet."""
    if config.data:
        path = Path(str(config.data)).expanduser()
        if not path.exists():
            raise UserError(f"--data={config.data} does not exist: name a data set's folder.")
        return path
    if not config.dataset:
        raise UserError("No data set is named: add --data=FOLDER.")
    if config.dataset == "demo":
        run = Run(config.run_folder)
        scenes = demo.write(run.demo_scenes)
        demo.write_coast(run.demo_coast)
        return scenes
    path = Path(os.environ.get("YOLO_RS_DATA") or "data") / config.dataset
    if not path.is_dir():
        source = f" from {KNOWN[config.dataset].source}" if config.dataset in KNOWN else ""
        raise UserError(
            f"The data set {config.dataset} is not in {path}: get it{source} and unpack it there, "
            "or give --data=FOLDER."
        )
    return path
