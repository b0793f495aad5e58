"""The bundle for a GPU machine that has JAX and no TensorFlow."""

import json
import os
import subprocess
import sys
from pathlib import Path

import bundle
import numpy as np
import tables
from helpers import TINY, flags, voc_image, write

from yolo_rs.config import DataConfig
from yolo_rs.datasets import load_dataset

ABSENT = "tensorflow", "rasterio", "pyogrio", "huggingface_hub", "ai_edge_litert"


def without_wheels(folder, _):
    """This environment stands in for them, less what that machine lacks."""
    write(folder / "site/sitecustomize.py", f"import sys; sys.modules |= dict.fromkeys({ABSENT})")


def test_it_trains_elsewhere_on_the_same_split_and_its_detections_make_a_table(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(bundle, "add_wheels", without_wheels)
    for i in range(10):
        voc_image(tmp_path / f"data/{i}.jpg", ("ship", 10, 20, 60 + i, 50))
    settings = TINY | {"image_size": 64, "data": tmp_path / "data", "resplit": 0.6, "steps": 2}
    assert bundle.main(flags(**settings, output=tmp_path / "made")) == 0
    assert bundle.main(flags(**settings, output=tmp_path / "made")) == 2
    moved = (tmp_path / "made").rename(tmp_path / "moved")
    assert str(tmp_path) not in min(moved.glob("*.flags")).read_text()

    def shares(data):
        records = sorted(load_dataset(data).records, key=lambda r: Path(r.name).stem)
        return np.array([r.boxes[0] / np.tile(r.size, 2) for r in records]), records[0].size

    (before, _), (after, size) = shares(tmp_path / "data"), shares(moved / "data/1")
    assert np.allclose(before, after, atol=1e-3) and max(size) == 64
    splits = load_dataset(DataConfig(data=str(moved / "data/1"))).splits
    assert (len(splits["train"]), len(splits["val"])) == (6, 4)

    path = {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    run = tmp_path / "rsod_dense_seed0"
    subprocess.run(
        ["sh", moved / "train.sh", f"--workdir={run}"], env=os.environ | path, check=True
    )
    assert json.loads((run / "history.json").read_text())[-1]["step"] == 2

    val = splits["val"]
    rows = [f"{r.name},ship,0.9,{','.join(map(str, r.boxes[0]))}\n" for r in val[:2]]
    write(run / "detections.csv", "image,label,score,xmin,ymin,xmax,ymax\n" + "".join(rows))
    for weights in run.glob("*.safetensors"):
        weights.unlink()
    assert (
        tables.main(["7", "--only=rsod_dense", *flags(data=moved / "data/1", output=tmp_path)]) == 0
    )
    assert "| 50.0 (88.73) |" in (tmp_path / "table_7.md").read_text()


def test_images_that_do_not_fit_leave_nothing(shapes, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(bundle, "add_wheels", lambda f, _: write(f / "large", bytes(2**20)))
    assert bundle.main(flags(**TINY, data=shapes, megabytes=1, output=tmp_path / "made")) == 2
    assert "do not fit" in capsys.readouterr().err and not [*tmp_path.iterdir()]
