"""The script for the papers' tables. One finished run stands in for each preset's training."""

import itertools
import shutil

import pytest
import tables
from paper_figures import TABLES

from yolo_rs.backend import keras
from yolo_rs.config import load_config, presets
from yolo_rs.networks import build
from yolo_rs.pipeline.batches import batches
from yolo_rs.training.job_plan import prepare
from yolo_rs.training.step import TrainStep


@pytest.mark.parametrize("name", TABLES)
def test_every_table_is_written_beside_the_papers_figures(
    name, fitted, shapes, tmp_path, monkeypatch
):
    table, asked = TABLES[name], []
    (tmp_path / "hrrsd").symlink_to(shapes)
    monkeypatch.setenv("YOLO_RS_DATA", str(tmp_path))

    def train(config):
        asked.append(config)
        shutil.copytree(fitted, config.workdir)

    monkeypatch.setattr(tables, "train", train)
    *others, last = table.rows
    assert presets().keys() >= table.rows.keys()
    assert tables.main([name, f"--only={last}", "--width=0.25", f"--output={tmp_path}"]) == 0
    assert [(config.name, config.width) for config in asked] == [(last, 0.25)]
    text = (tmp_path / f"table_{name}.md").read_text(encoding="utf-8")
    assert "--width=0.25" in text and (tmp_path / f"table_{name}.png").exists()
    assert text.count("not run") == len(others) and text.count("quoted") == len(table.quoted)
    cells = next(line for line in text.splitlines() if f"`{last}` |" in line).split(" | ")[1:]
    for column, cell, paper in zip(table.columns, cells, table.rows[last], strict=True):
        assert f"({paper:g})" in cell
        assert column not in ("mAP50", "recall", "large") or float(cell.split()[0]) > 95


# The tables in docs/results.md took hours to train, and hold for as long as these losses do. If a
# change moves them, train that preset's table again or take it out of the docs.
LOSSES = [
    ("rsod_dense", {}, [20.517, 19.965, 20.985]),
    ("nwpu_repdarknet", {}, [108.26, 75.784, 73.748]),  # Also the recipe of dior_vehicle_b3.
    ("nwpu_repdarknet", {"crop_size": 64}, [48.323, 48.441, 46.116]),
    ("dior_vehicle_a0", {}, [103.09, 70.886, 66.762]),
]


@pytest.mark.parametrize(("preset", "more", "expected"), LOSSES)
def test_the_long_runs_are_of_todays_recipes(preset, more, expected, shapes, tmp_path):
    small = {"width": 0.125, "image_size": 128, "batch_size": 4, "precision": "float32"}
    job = prepare(load_config(preset, data=shapes, classes=(), workdir=tmp_path, **small, **more))
    keras.utils.set_random_seed(0)
    update = TrainStep(build.for_training(job.spec, job.config, "float32"), job.config)
    steps = itertools.islice(batches(job.samples, job.config), 3)
    losses = [update(images, targets, 1e-5)["loss/total"] for images, targets in steps]
    assert losses == pytest.approx(expected, rel=5e-3), losses
