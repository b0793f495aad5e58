"""python scripts/bundle.py --config=NAME [--output=bundle] [--megabytes=48] [any flag of train]

Makes one folder that trains a preset on a GPU machine with no TensorFlow and no network: this code,
wheels of the small libraries, and the images shrunk to the network's input. There, run
`sh bundle/train.sh`, with any flag of train_jax.py. That machine needs JAX, OpenCV, Pillow,
Matplotlib and h5py, whose wheels are too large to bring.
"""

import dataclasses
import importlib.metadata
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from pictures import Picture, write_coco

import yolo_rs
from yolo_rs import command, console, options
from yolo_rs.architectures import NETWORKS
from yolo_rs.config import PRESETS, Config, as_flagfile, load_config, presets
from yolo_rs.datasets import Record
from yolo_rs.errors import UserError
from yolo_rs.options import option
from yolo_rs.pipeline.sampler import MOST_DETAIL
from yolo_rs.training.job_plan import Job, prepare

WHEELS = (
    "absl-py", "faster-coco-eval", "filelock", "keras", "markdown-it-py", "mdurl", "namex",
    "optree", "pygments", "pyyaml", "rich", "safetensors", "shapely", "simplejpeg",
    "typing-extensions",
)  # fmt: skip
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_17_x86_64", "manylinux2014_x86_64")
BEST_QUALITY, WORST_QUALITY = 95, 40
LAUNCHER = """set -e
cd "$(dirname "$0")"
[ -d site ] || python3 -m pip install --quiet --no-index --no-deps --target=site wheels/*.whl
PYTHONPATH=site exec python3 train_jax.py --config={} "$@"
"""


@dataclasses.dataclass(frozen=True)
class Flags(Config):
    output: str = option("bundle", "The folder to make.")
    megabytes: float = option(48.0, "Its most MiB. With this checkout, the default is under 64.", 1)
    python: str = option("3.12", "The version of Python on the GPU machine.")


def _size(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def add_code(folder: Path) -> None:
    unused = shutil.ignore_patterns("__pycache__", "shipped", "flags")
    shutil.copytree(Path(yolo_rs.__file__).parent, folder / "yolo_rs", ignore=unused)
    shutil.copytree(PRESETS, folder / "flags")
    shutil.copy(Path(__file__).with_name("train_jax.py"), folder)


def add_wheels(folder: Path, python: str) -> None:
    """Of the versions that are installed here."""
    pinned = [f"{name}=={importlib.metadata.version(name)}" for name in WHEELS]
    target = [f"--python-version={python}", *(f"--platform={name}" for name in PLATFORMS)]
    pip = [sys.executable, "-m", "pip", "download", "--no-deps", "--only-binary=:all:", *target]
    done = subprocess.run(
        [*pip, f"--dest={folder}/wheels", *pinned], capture_output=True, text=True
    )
    if done.returncode:
        raise UserError(f"pip could not fetch the wheels: {done.stderr.strip().splitlines()[-1]}")


def add_backbone(folder: Path, job: Job) -> dict[str, Any]:
    if not NETWORKS[job.config.network].imagenet:
        return {}
    from yolo_rs.networks import build, pretrained

    part = job.spec.backbone
    name = job.config.pretrained or build.part("backbones", part.name).hub_name(**part.options)
    shutil.copyfile(pretrained.find(name), folder / pretrained.FILE)
    return {"pretrained": pretrained.FILE}


def add_images(folder: Path, job: Job, room: float) -> dict[str, Any]:
    """At the best quality that fits. Each source is a data set with this job's split."""
    config, classes, (train, val) = job.config, job.spec.classes, job.split[:2]
    side = config.image_size * (MOST_DETAIL if config.crop_size else 1)

    def shrunk(record: Record) -> Picture:
        return Picture.of(record, classes, min(1, side / max(record.size)))

    sample = [*map(shrunk, train[:: len(train) // 32 + 1])]
    quality = BEST_QUALITY
    while quality >= WORST_QUALITY:
        if np.mean([len(p.encoded(quality)) for p in sample]) * (len(train) + len(val)) < room:
            for origin, unlabelled in {r.origin: r.unlabelled for r in train}.items():
                own = [name for i, name in enumerate(classes) if i not in unlabelled]
                for split, records in (("train", train), ("val", val)):
                    pictures = (shrunk(r) for r in records if r.origin == origin)
                    write_coco(folder / f"data/{origin + 1}", split, own, pictures, quality)
            if _size(folder / "data") < room:
                console.say(f"The images are at most {side:.0f} px, in WebP of quality {quality}.")
                data = [f"data/{path.name}" for path in sorted((folder / "data").iterdir())]
                return {"data": data, "train_split": "train", "val_split": "val"}
        quality -= 3
    raise UserError("The images do not fit: give more --megabytes, or a smaller --image_size.")


def add_launcher(folder: Path, config: Config, given: dict[str, Any]) -> None:
    is_preset, name = config.config in presets(), f"{config.name}.flags"
    text = (
        f"--flagfile=flags/{name}\n"
        if is_preset
        else as_flagfile(dataclasses.replace(config, data=""))
    )
    pairs = [("data", path) for path in given["data"]]
    pairs += [pair for pair in given.items() if pair[0] not in ("config", "data", "resplit")]
    text += "".join(options.as_flag(*pair) + "\n" for pair in pairs)
    (folder / name).write_text(text, encoding="utf-8")
    (folder / "train.sh").write_text(LAUNCHER.format(shlex.quote(name)), encoding="utf-8")


def _require_photographs(job: Job) -> None:
    config = job.config
    if config.shape != "upright" or config.bands or any(sample.cutout for sample in job.samples):
        raise UserError(
            "A bundle holds whole colour images with upright boxes: copy other data as it is."
        )
    if config.init:
        raise UserError("A bundle holds no run to start from: give --init to its train.sh.")


def _main(given: dict[str, Any], _: list[str]) -> None:
    flags = Flags(**{k: given.pop(k) for k in ("output", "megabytes", "python") if k in given})
    output = Path(flags.output).expanduser()
    if output.exists():
        raise UserError(f"{output} exists already: remove it, or give another --output.")
    output.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent) as scratch:
        config = load_config(**given | {"workdir": Path(scratch, "run")})
        job, folder = prepare(config), Path(scratch, "bundle")
        _require_photographs(job)
        add_code(folder)
        add_wheels(folder, flags.python)
        # What was chosen from the images stays as it is, though they are now smaller.
        given |= {"image_size": job.config.image_size} if config.object_size else {}
        given |= {"format": "coco", "whole": True, "rename": ()} | add_backbone(folder, job)
        given |= add_images(folder, job, flags.megabytes * 2**20 - _size(folder) - 2**12)
        add_launcher(folder, config, given)
        folder.rename(output)
    print(f"{output}: {_size(output) / 2**20:.1f} MiB. Run it with: sh {output}/train.sh")


def main(arguments: list[str] | None = None) -> int:
    return command.run(__doc__, Flags, _main, arguments)


if __name__ == "__main__":
    sys.exit(main())
